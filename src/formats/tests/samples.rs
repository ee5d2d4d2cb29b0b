//! One small volume, as each kind of file that is read.

use std::{fs, io::Write, path::Path};

use ndarray::ArrayD;

use super::{read, whole};
use crate::{
    DType,
    formats::{Header, Placement, Provenance, Target, WriteOptions},
};

const SHAPE: [usize; 3] = [4, 3, 5];

fn packed(mut encoder: impl Write, bytes: &[u8]) {
    encoder.write_all(bytes).unwrap();
}

/// Returns the volume and the names to open.
pub fn write_all(folder: &Path) -> (ArrayD<u16>, Vec<&'static str>) {
    let mut rng = fastrand::Rng::with_seed(3);
    let volume = ArrayD::from_shape_simple_fn(&SHAPE[..], || rng.u16(..));
    let mut header = Header {
        spacing: Some(vec![2.0, 0.5, 0.25]),
        unit: Some("µm".into()),
        placement: Some(Placement::upright([1.0, -2.0, 3.0], 3)),
        ..Header::labelled("ZYX".chars().zip(SHAPE), DType::U16)
    };
    header.extras.provenance = Some(Provenance::new("in.tif".into(), vec!["--weight".into(), "2".into()]));
    let ours =
        "a.npy a.npy.gz a.tif a.ome.tif tiffs/ a.png/ a.nrrd b.nhdr a.mha c.mhd a.mrc a.map.gz a.nii a.nii.gz d.hdr";
    let mut names: Vec<&str> = ours.split(' ').collect();
    for target in names.iter().map(|name| Target::for_name(name.as_ref()).unwrap()) {
        if target.in_place() {
            let samples = read(&mut volume.view(), &whole(&SHAPE)).unwrap();
            target.create(folder, &header).unwrap().write(&whole(&SHAPE), &samples).unwrap();
        } else {
            let encoding = WriteOptions { buffer_bytes: 64 << 20, threads: 2, tick: &mut |_| Ok(()) };
            target.encode(folder, &header, &mut volume.view(), encoding).unwrap();
        }
    }

    let values = volume.as_slice().unwrap();
    let big: Vec<u8> = values.iter().flat_map(|value| value.to_be_bytes()).collect();
    let (mut gzip, mut zlib, mut bzip2) = (Vec::new(), Vec::new(), Vec::new());
    for member in [&b"skip"[..], &big[..51], &big[51..]] {
        packed(flate2::write::GzEncoder::new(&mut gzip, Default::default()), member);
    }
    gzip.extend([0; 9]);
    packed(flate2::write::ZlibEncoder::new(&mut zlib, Default::default()), &big);
    packed(bzip2::write::BzEncoder::new(&mut bzip2, bzip2::Compression::fast()), &big);
    for (index, slice) in big.chunks(30).enumerate() {
        fs::write(folder.join(format!("Z{index:02}.RAW")), [b"a line\n", slice].concat()).unwrap();
    }
    let text: String = values.iter().map(|value| format!("{value}\r\n")).collect();
    let nrrd = |rest: &str, data: &[u8]| {
        let start = "NRRD0005\n# a: note\ntype: ushort\ndimension: 3\nsizes: 5 3 4\nendian: big\nsizes:=1\nencoding: ";
        [format!("{start}{rest}\n\n").replace('\n', "\r\n").as_bytes(), data].concat()
    };
    let meta = |rest: &str, data: &[u8]| {
        let start = "\u{feff}NDims = 3\nDimSize = 5 3 4\nElementType = MET_USHORT\nElementByteOrderMSB = True\n";
        [format!("{start}{rest}\n").as_bytes(), data].concat()
    };
    let vgi = "{volume1}\n[file1]\nSize = 5 3 4\nName = big.vol\nDatatype = unsigned integer\nBitsPerElement = 16\n\
               ByteOrder = big\n{volumeprimitive1}\n[geometry]\nresolution = 1 1 2\n";
    fs::write(folder.join("big.vol"), &big).unwrap();
    // Only the fuzz test reads this, since a bitmap cannot hold the volume.
    let words = [0, 0, 62, 40, 5, 2, 0x8_0001, 1, 0, 0, 0, 2, 0, 0, 0xff_ffff].map(u32::to_le_bytes).concat();
    fs::write(folder.join("runs.bmp"), [b"BM", &words[..], &[2, 1, 0, 3, 1, 0, 1, 0, 0, 0, 5, 1, 0, 1]].concat())
        .unwrap();
    for (name, bytes) in [
        ("big.vgi", vgi.into()),
        ("gzip.nrrd", nrrd("gz\nbyte skip: 4", &gzip)),
        ("last.nrrd", nrrd("gzip\nbyteskip: -1", &gzip)),
        ("bzip2.nrrd", nrrd("bz2", &bzip2)),
        ("text.nrrd", nrrd("text", text.as_bytes())),
        ("pattern.nhdr", nrrd("raw\nline skip: 1\ndata file: Z%02d.RAW 0 3 1", &[])),
        ("list.nhdr", nrrd("raw\nbyte skip: 7\ndata file: LIST\nZ00.RAW\nz01.raw\nC:\\old\\Z02.RAW\n./Z03.RAW", &[])),
        ("zlib.mha", meta("CompressedData = True\nElementDataFile = LOCAL", &zlib)),
        ("text.mha", meta("BinaryData = False\nElementDataFile = Local", text.as_bytes())),
        ("list.mhd", meta("HeaderSize = -1\nElementDataFile = LIST 2D\nZ00.RAW\nZ01.RAW\nZ02.RAW\nZ03.RAW", &[])),
        ("plain.dcm", dicom(".1", values, |_| Vec::new())),
        ("rle.dcm", dicom(".5", values, run_length)),
        ("jpeg.dcm", dicom(".4.70", values, jpeg)),
    ]
    .into_iter()
    .chain(super::tiff_samples::all(values))
    {
        fs::write(folder.join(name), bytes).unwrap();
        names.push(name);
    }
    (volume, names)
}

fn element(tag: u32, kind: &str, value: &[u8]) -> Vec<u8> {
    let length = (value.len() as u32).to_le_bytes();
    let length = match kind {
        "" => &length[..],
        "SQ" | "OW" => &[[0; 2].as_slice(), &length].concat(),
        _ => &length[..2],
    };
    [&tag.rotate_left(16).to_le_bytes(), kind.as_bytes(), length, value].concat()
}

/// Of undefined length.
fn sequence(tag: u32, kind: &str, items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let items: Vec<u8> = items.into_iter().flat_map(|item| element(0xfffe_e000, "", &item)).collect();
    [&element(tag, kind, &[])[..8], &[0xff; 4], &items, &element(0xfffe_e0dd, "", &[])].concat()
}

/// All the frames in one file, the last first.
fn dicom(syntax: &str, values: &[u16], pack: fn(&[u16]) -> Vec<u8>) -> Vec<u8> {
    let short = |number: u32, value: u16| element(0x0028_0000 + number, "US", &value.to_le_bytes());
    let position = |z| sequence(0x0020_9113, "SQ", [element(0x0020_0032, "DS", format!("0\\0\\{z} ").as_bytes())]);
    let frames = values.chunks(15).rev();
    let pixels = match syntax {
        ".1" => element(0x7fe0_0010, "OW", &Vec::from_iter(frames.flatten().flat_map(|value| value.to_le_bytes()))),
        _ => sequence(0x7fe0_0010, "OW", [Vec::new()].into_iter().chain(frames.map(pack))),
    };
    [
        [&[0; 128][..], b"DICM"].concat(),
        element(0x0002_0010, "UI", format!("1.2.840.10008.1.2{syntax}").as_bytes()),
        element(0x0020_0037, "DS", b"1\\0\\0\\0\\1\\0 "),
        element(0x0028_0008, "IS", b"4 "),
        [short(0x10, 3), short(0x11, 5), short(0x100, 16), short(0x101, 16)].concat(),
        element(0x0028_0030, "DS", b"1\\2 "),
        sequence(0x5200_9230, "SQ", (0..4).rev().map(position)),
        pixels,
    ]
    .concat()
}

fn run_length(frame: &[u16]) -> Vec<u8> {
    let mut bytes = Vec::from_iter([2u32, 64, 80].into_iter().chain([0; 13]).flat_map(u32::to_le_bytes));
    for byte in 0..2 {
        bytes.extend([14].into_iter().chain(frame.iter().map(|value| value.to_be_bytes()[byte])));
    }
    bytes
}

/// Predicts from the left, restarts on each row, and gives every size a code of five bits.
fn jpeg(frame: &[u16]) -> Vec<u8> {
    let mut bytes = b"\xff\xd8\xff\xc3\0\x0b\x10\0\x03\0\x05\x01\x01\x11\0\xff\xc4\0\x24\0\0\0\0\0\x11".to_vec();
    bytes.extend([0; 11].into_iter().chain(0..17));
    bytes.extend(b"\xff\xdd\0\x04\0\x05\xff\xda\0\x08\x01\x01\0\x01\0\0");
    for (row, marker) in frame.chunks(5).zip([0xd0, 0xd1, 0xd9]) {
        let mut bits = String::new();
        for (value, before) in row.iter().zip([&0x8000].into_iter().chain(row)) {
            let difference = value.wrapping_sub(*before) as i16;
            let size = 16 - difference.unsigned_abs().leading_zeros() as usize;
            bits += &format!("{size:05b}{}", &format!("{:016b}", difference - i16::from(difference < 0))[16 - size..]);
        }
        for start in (0..bits.len()).step_by(8) {
            let byte = u8::from_str_radix(&format!("{:1<8.8}", &bits[start..]), 2).unwrap();
            bytes.extend([byte].into_iter().chain((byte == 0xff).then_some(0)));
        }
        bytes.extend([0xff, marker]);
    }
    bytes
}
