//! The sample volume, 4×3×5 of u16, in each of TIFF's dialects.

/// A tag, its type, its count, and its value or the place of that.
type Tag = (u16, u16, u32, u32);

const PAGE_BYTES: u32 = 30;

fn longs(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// `extra` lies at byte 8, for the first directory's `tags` to point into.
fn tiff(values: &[u16], directories: u32, extra: &[u8], tags: &[Tag]) -> Vec<u8> {
    let start = 8 + extra.len() as u32;
    let mut bytes = [b"II*\0", &longs(&[start + 4 * PAGE_BYTES])[..], extra].concat();
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    for page in 0..directories {
        let own = [(256, 4, 1, 5), (257, 4, 1, 3), (258, 3, 1, 16), (273, 4, 1, start + page * PAGE_BYTES)];
        let all = [&own[..], if page == 0 { tags } else { &[] }].concat();
        bytes.extend((all.len() as u16).to_le_bytes());
        for (tag, kind, count, value) in all {
            bytes.extend(longs(&[u32::from(tag) | u32::from(kind) << 16, count, value]));
        }
        bytes.extend(longs(&[if page + 1 < directories { bytes.len() as u32 + 4 } else { 0 }]));
    }
    bytes
}

pub fn all(values: &[u16]) -> Vec<(&'static str, Vec<u8>)> {
    let described = |text: &str| tiff(values, 4, text.as_bytes(), &[(270, 2, text.len() as u32, 8)]);

    let mut lsm = longs(&[0x0400_494c, 120, 5, 3, 4, 1, 1]);
    lsm.resize(108, 0);
    lsm.extend(longs(&[128, 0, 0, 32, 1, 1, 20, 24, 0xff, 4, u32::from_le_bytes(*b"Ch1\0")]));

    let mut stk = longs(&[4, 32, 5, 32, 6, 40, 1, 2, 3, u32::from_le_bytes(*b"um\0\0")]);
    stk.extend(longs(&[2, 1, 0, 0, 0, 0]).repeat(4));

    let text = "ImageJ=1\nimages=4\nslices=4\nunit=\\u00B5m\ncf=0\nc0=0\nc1=1\n";
    let [magic, ranges, labels] = [b"IJIJ", b"rang", b"labl"].map(|letters| u32::from_be_bytes(*letters));
    let imagej = [&longs(&[20, 16, 4, magic, ranges, 1, labels, 1, 0, 0, 0, 1 << 30, 0x62_0061]), text.as_bytes()];
    let imagej_tags = [(270, 2, text.len() as u32, 60), (50838, 4, 3, 8), (50839, 1, 40, 20)];

    let ome = r#"<OME><Image><Pixels DimensionOrder="XYCZT" SizeC="1" SizeZ="4" SizeT="1" SizeX="5">
        <Channel Color="255"/><TiffData IFD="2" FirstZ="2" PlaneCount="2"/>
        <TiffData PlaneCount="2"/></Pixels></Image></OME>"#;
    let scanimage = "SI.hChannels.channelSave = 1\nSI.hStackManager.numSlices = 4\n\
                     SI.hStackManager.framesPerSlice = 1\nSI.hStackManager.zs = [0 1 2 3]\n\
                     frameNumberAcquisition = 1";
    vec![
        ("a.lsm", tiff(values, 4, &lsm, &[(34412, 1, 120, 8)])),
        ("a.stk", tiff(values, 1, &stk, &[(33628, 4, 3, 8), (33629, 5, 4, 48)])),
        ("imagej.tif", tiff(values, 4, &imagej.concat(), &imagej_tags)),
        ("appended.tif", described(r#"{"shape": [2, 3, 5], "axes": "ZYX"}"#)),
        ("runs.ome.tif", described(ome)),
        ("scanimage.tif", described(scanimage)),
    ]
}

#[test]
fn a_pyramid_s_levels_are_counted_as_a_list_or_as_a_chain() {
    // A directory with only a width takes 18 bytes.
    let level = |width: u32, next: u32| [&[1, 0], &longs(&[256 | 4 << 16, 1, width, next])[..]].concat();
    for (next, list) in [(0, (330, 4, 2, 44)), (26, (330, 4, 1, 8))] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let extra = [level(3, next), level(2, 0), longs(&[8, 26])].concat();
        std::fs::write(&file, tiff(&[0; 60], 4, &extra, &[list])).unwrap();
        assert_eq!(crate::formats::open(file.path(), &Default::default()).unwrap().header.extras.levels, Some(3));
    }
}
