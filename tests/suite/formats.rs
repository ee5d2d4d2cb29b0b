//! Files that other programs wrote, files that we write, and damaged ones.

use ndarray::ArrayD;
use serde_json::{Value, json};
use tiff::encoder::{Compression, DeflateLevel};

use crate::{
    files::{Sandbox, npy, npy_dictionary, npy_with_header, tiff},
    support::noise,
};

#[test]
fn npy_reads_in_either_byte_order_and_either_layout() {
    let (sandbox, array) = (Sandbox::new(), noise(&[23, 30, 41], 1).mapv(|value| (value * 60000.0) as u16));
    let mut results = Vec::new();
    for (descr, fortran) in [("<u2", false), (">u2", false), ("<u2", true), (">u2", true)] {
        let stored = if fortran { array.t() } else { array.view() };
        let bytes: Vec<u8> = stored
            .iter()
            .flat_map(|value| if descr == "<u2" { value.to_le_bytes() } else { value.to_be_bytes() })
            .collect();
        sandbox.write("in.npy", npy_with_header(&npy_dictionary(descr, fortran, array.shape()), &bytes));
        sandbox.json("denoise in.npy copy.npy --weight 0 --force --host-memory 3000");
        assert_eq!(crate::read_npy::<u16>(&sandbox.path("copy.npy")), array);
        sandbox.json("denoise in.npy out.npy --weight 900 --force --device-memory 400KiB");
        results.push(sandbox.read("out.npy"));
    }
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn what_we_write_reads_back_with_its_axes_and_spacing() {
    let sandbox = Sandbox::new();
    for (shape, axes, spacing) in [
        (&[7][..], "X", json!([0.5])),
        (&[5, 6, 7], "YXT", json!([0.25, 0.5, null])),
        (&[5, 6, 7], "XYZ", json!([2.0, 0.25, 0.5])),
        (&[6, 7, 1], "YXC", json!([0.25, 0.5, null])),
        (&[6, 7, 9], "YXC", json!([0.25, 0.5, null])),
        (&[6, 7], "YX", json!([0.25, 0.5])),
        (&[5, 6, 7], "ZYX", json!([2.0, 0.25, 0.5])),
        (&[1, 6, 7], "ZYX", json!([2.0, 0.25, 0.5])),
        (&[6, 7, 3], "YXC", json!([0.25, 0.5, null])),
        (&[5, 6, 7, 2], "ZYXC", json!([2.0, 0.25, 0.5, null])),
        (&[2, 5, 6, 7], "CZYX", json!([null, 2.0, 0.25, 0.5])),
        (&[2, 5, 3, 6, 7], "TZCYX", json!([null, 2.0, null, 0.25, 0.5])),
    ] {
        let input = noise(shape, 1).mapv(|value| (value * 100.0).round());
        sandbox.write("in.npy", npy(&input));
        let sizes: Vec<String> =
            spacing.as_array().unwrap().iter().filter(|size| !size.is_null()).map(Value::to_string).collect();
        for dtype in ["uint8", "int16", "float32", "float64"] {
            sandbox.json(&format!(
                "denoise in.npy OUT.TIF --weight 0 --force --axes {axes} --spacing {} --dtype {dtype}",
                sizes.join(",")
            ));
            let info = sandbox.json("info OUT.TIF");
            assert_eq!(
                [&info["shape"], &info["axes"], &info["dtype"], &info["spacing"]],
                [&json!(shape), &json!(axes), &json!(dtype), &spacing]
            );
            assert_eq!(sandbox.values("OUT.TIF"), input.mapv(f64::from));
        }
    }
}

#[test]
fn another_reader_takes_our_tiff() {
    let (sandbox, input) = (Sandbox::new(), noise(&[3, 6, 7], 1));
    sandbox.write("in.npy", npy(&input));
    sandbox.json("denoise in.npy out.tif --weight 0");
    let mut decoder = tiff::decoder::Decoder::new(std::io::Cursor::new(sandbox.read("out.tif"))).unwrap();
    for (index, slice) in input.outer_iter().enumerate() {
        decoder.seek_to_image(index).unwrap();
        assert!(
            matches!(decoder.read_image().unwrap(), tiff::decoder::DecodingResult::F32(page) if page == slice.as_slice().unwrap())
        );
    }
    assert!(!decoder.more_images());
}

#[test]
fn pages_of_one_large_compressed_strip_can_be_tiled() {
    let (sandbox, array) = (Sandbox::new(), noise(&[3, 700, 800], 1).mapv(|value| (value * 9.0) as u16));
    let pages: Vec<_> = array.as_slice().unwrap().chunks(700 * 800).map(|page| (700, 800, page)).collect();
    let results = [Compression::Uncompressed, Compression::Lzw, Compression::Deflate(DeflateLevel::Fast), Compression::Packbits].map(|compression| {
        sandbox.write("in.tif", tiff(&pages, compression));
        assert_eq!(sandbox.values("in.tif"), array.mapv(f64::from));
        assert!(sandbox.json("denoise in.tif out.npy --weight 2 --iterations 3 --force --device-memory 8MiB")["plan"]["tiles"] != 1);
        sandbox.read("out.npy")
    });
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn slices_come_in_natural_order_among_other_files() {
    let sandbox = Sandbox::new();
    let slice = |grey: u16| tiff(&[(2, 3, &[grey; 6])], Compression::Uncompressed);
    for number in 8..12 {
        sandbox.write(&format!("scän/Slice {number}.{}", if number == 9 { "TIFF" } else { "tif" }), slice(number));
    }
    sandbox.write("scän/scan.log", "log");
    sandbox.write("scän/._Slice 8.tif", "resource fork");
    assert_eq!(sandbox.values("scän"), ArrayD::from_shape_fn(&[4, 2, 3][..], |at| 8.0 + at[0] as f64));

    sandbox.write("scän/Slice 13.tif", slice(13));
    assert!(sandbox.run("info scän").stderr.contains("jumps from Slice 11.tif to Slice 13.tif"));
    sandbox.write("scän/Slice 12.tif", tiff(&[(3, 2, &[0; 6])], Compression::Uncompressed));
    sandbox.refuses("info scän", 1, "Slice 12.tif: it is 3×2 uint16, but the 4 slices before it are 2×3 uint16");
    for name in ["z0_ch0", "z0_ch1", "z1_ch0", "z1_ch1"] {
        sandbox.write(&format!("colours/{name}.tif"), slice(0));
    }
    sandbox.refuses("info colours", 1, "--dataset 'z#_ch0'  2 files");
    assert_eq!(sandbox.json("info colours --dataset z#_ch1")["shape"], json!([2, 2, 3]));
    sandbox.write("scän/preview.tif", slice(0));
    sandbox.refuses("info scän", 1, "passing over preview.tif; the slices are the 6 files named slice #");
    sandbox.write("empty/notes.txt", "");
    sandbox.refuses("info empty", 1, "holds no .tif");
}

#[test]
fn a_folder_of_slices_keeps_the_spacing() {
    let sandbox = Sandbox::new();
    sandbox.write("in.npy", npy(&noise(&[3, 4, 5], 1)));
    for dtype in ["f32", "f64"] {
        sandbox.json(&format!("denoise in.npy slices/ --weight 0 --spacing 2,0.5,0.25 --dtype {dtype} --force"));
        assert_eq!(sandbox.json("info slices")["spacing"], json!([2.0, 0.5, 0.25]));
    }
}

#[test]
fn a_tiff_keeps_a_spacing_of_any_size() {
    let sandbox = Sandbox::with_input(&noise(&[4, 5], 1));
    for size in [1.23456e-10, 1.23456e-7, 3.0, 1.23456e7] {
        sandbox.json(&format!("denoise in.npy out.tif --weight 0 --spacing {size},{size} --force"));
        let found = sandbox.json("info out.tif")["spacing"][1].as_f64().unwrap();
        assert!((found / size - 1.0).abs() < 1e-8, "{found} is not {size}");
    }
}

#[test]
fn a_data_file_is_not_taken_for_a_list_by_its_name() {
    let sandbox = Sandbox::with_input(&noise(&[4, 5], 1));
    for name in ["list a.mhd", "LIST b.nhdr"] {
        sandbox.json_with("denoise in.npy {} --weight 0", name.as_ref());
        assert_eq!(sandbox.values(name), sandbox.values("in.npy"));
    }
}

#[test]
fn many_interleaved_channels_give_what_planes_do() {
    let (sandbox, input) = (Sandbox::new(), noise(&[20, 21, 30], 1));
    sandbox.write("last.npy", npy(&input));
    sandbox.write("first.npy", npy(&input.clone().permuted_axes(&[2, 0, 1][..])));
    sandbox.json("denoise last.npy a.npy --weight 0.1 --axes YXC --host-memory 60KiB");
    sandbox.json("denoise first.npy b.npy --weight 0.1 --axes CYX");
    assert_eq!(
        crate::read_npy::<f32>(&sandbox.path("a.npy")).permuted_axes(&[2, 0, 1][..]),
        crate::read_npy::<f32>(&sandbox.path("b.npy"))
    );
}

#[test]
fn descriptions_are_heeded_or_the_file_is_refused() {
    let sandbox = Sandbox::new();
    let write = |tag: tiff::tags::Tag, text: &str| {
        let mut bytes = std::io::Cursor::new(Vec::new());
        let mut encoder = tiff::encoder::TiffEncoder::new(&mut bytes).unwrap();
        for _ in 0..4 {
            let mut page = encoder.new_image::<tiff::encoder::colortype::Gray8>(3, 2).unwrap();
            page.encoder().write_tag(tag, text).unwrap();
            page.write_data(&[0; 6]).unwrap();
        }
        sandbox.write("in.tif", bytes.into_inner());
    };
    write(tiff::tags::Tag::ImageDescription, "ImageJ=1\nimages=4\nslices=4\nunit=mm\nzunit=cm\nspacing=2\n");
    assert_eq!(sandbox.json("info in.tif")["spacing"], json!([20.0, 1.0, 1.0]));
    write(
        tiff::tags::Tag::ImageDescription,
        r#"<OME><Image><Pixels DimensionOrder="XYCZT" SizeC="2" SizeZ="1" SizeT="1"/></Image></OME>"#,
    );
    sandbox.refuses("info in.tif", 1, "several series");
    write(tiff::tags::Tag::Unknown(32997), "6");
    sandbox.refuses("info in.tif", 1, "ImageDepth");
}

#[test]
fn a_flipped_bit_in_a_deflated_strip_never_passes_for_data() {
    let (sandbox, array) = (Sandbox::new(), noise(&[40, 50], 1).mapv(|value| (value * 300.0) as u16));
    let good = tiff(&[(40, 50, array.as_slice().unwrap())], Compression::Deflate(DeflateLevel::Balanced));
    for at in (200..2000).step_by(37) {
        let mut bytes = good.clone();
        bytes[at] ^= 4;
        sandbox.write("in.tif", bytes);
        sandbox.refuses("denoise in.tif out.npy --weight 0", 1, "is damaged");
    }
}

#[test]
fn damaged_files_are_refused_before_any_work() {
    let sandbox = Sandbox::new();
    let good = npy(&noise(&[4, 5, 6], 1));
    let header = |descr: &str, shape: &[usize]| npy_with_header(&npy_dictionary(descr, false, shape), &[0; 64]);
    let stack = tiff(&[(20, 30, &[7; 600]), (20, 30, &[7; 600])], Compression::Uncompressed);
    for (bytes, message) in [
        (&[][..], "is empty"),
        (b"hello, world", "--raw SHAPE:TYPE"),
        (&good[..9], "truncated"),
        (&good[..40], "truncated"),
        (&good[..good.len() - 1], "truncated"),
        (&header("<f4", &[100_000, 100_000, 100_000]), "truncated"),
        (&header("<f4", &[1 << 31, 1 << 31, 1 << 31]), "absurd shape"),
        (&header("<f4", &[0, 5]), "no samples"),
        (&header("<c8", &[2]), "`<c8` is not supported"),
        (&header("|O", &[2]), "`|O` is not supported"),
        (&npy_with_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1, 2)}", &[]), "no valid `shape`"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header is damaged"),
        (&stack[..6], "truncated"),
        (&stack[..stack.len() / 2 + 300], "truncated"),
        (b"II*\0\0\0\0\0", "no image"),
    ] {
        sandbox.write("in.dat", bytes);
        sandbox.refuses("denoise in.dat out.npy --weight 1", 1, message);
    }
}

fn nrrd(fields: &str, data: &[u8]) -> Vec<u8> {
    [format!("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n{fields}\n\n").as_bytes(), data]
        .concat()
}

#[test]
fn headers_that_promise_too_much_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in.npy", npy(&noise(&[20, 30], 1).mapv(|value| value * 255.0)));
    for (bytes, message) in [
        (nrrd("sizes: 9999 9999 9999", &[0; 8]), "truncated"),
        (nrrd("sizes: 9999 9999 9999\nencoding: gzip", &[0; 8]), "cannot unpack"),
        (nrrd("sizes: 2 2", &[0; 8]), "`2 2` is not valid for `sizes`"),
        (nrrd("type: short", &[0; 16]), "no `endian`"),
        (nrrd("encoding: text", b"1 2 3 4 5 6 7 256"), "`256` is not a number of type uint8"),
        (nrrd("data file: lost.raw", &[]), "needs the file lost.raw"),
    ] {
        sandbox.write("in.dat", bytes);
        sandbox.refuses("denoise in.dat out.npy --weight 0", 1, message);
    }
    for name in ["a.nii", "a.nii.gz", "a.mrc", "a.mha", "a.png"] {
        sandbox.json(&format!("denoise in.npy {name} --weight 0 --dtype u8"));
        let mut bytes = sandbox.read(name);
        sandbox.write(name, &bytes[..bytes.len() - 40]);
        sandbox.refuses(&format!("denoise {name} out.npy --weight 0"), 1, "truncated");
        if name == "a.nii.gz" {
            *bytes.iter_mut().nth_back(5).unwrap() ^= 1;
            sandbox.write(name, bytes);
            sandbox.refuses("denoise a.nii.gz out.npy --weight 0", 1, "checksum");
        }
    }
}

#[test]
fn nonsense_spacing_gets_a_warning() {
    let sandbox = Sandbox::new();
    for (given, warning, taken) in [
        ("1 0 1", "makes no sense", json!(null)),
        ("1 1 inf", "makes no sense", json!(null)),
        ("nan nan nan", "makes no sense", json!(null)),
        ("1e-9 1 1", "makes no sense", json!(null)),
        ("1 1 -2", "reversed axis", json!([2.0, 1.0, 1.0])),
        ("1 1 50", "50 times as long", json!([50.0, 1.0, 1.0])),
    ] {
        sandbox.write("in.nrrd", nrrd(&format!("spacings: {given}"), &[0; 8]));
        assert!(sandbox.run("info in.nrrd").stderr.contains(warning), "{given}");
        assert_eq!(sandbox.json("info in.nrrd")["spacing"], taken);
    }
}

#[test]
fn an_output_says_what_it_cannot_hold() {
    let sandbox = Sandbox::new();
    sandbox.write("in.nrrd", nrrd("space directions: (0,1,0) (1,0,0) (0,0,2)\nspace origin: (1,2,3)", &[0; 8]));
    for (name, lost) in
        [("a.tif", "the orientation;"), ("a.mrc", "the orientation;"), ("a.npy", "origin or the spacing")]
    {
        assert!(sandbox.run(&format!("denoise in.nrrd {name} --weight 0")).stderr.contains(lost), "{name}");
    }
    assert!(!sandbox.run("denoise in.nrrd a.nii --weight 0").stderr.contains("cannot hold"));
    for (output, message) in [
        ("b.mrc --dtype f64", "cannot hold float64"),
        ("b.png", "one picture"),
        ("b.png/ --dtype i16", "cannot hold int16"),
        ("b.png/ --axes YXC", "is no stack"),
        ("b.dcm", "only read"),
        ("b.tif.gz", "cannot be compressed"),
        ("b.ome.tif --axes TCX", "end in YX"),
    ] {
        sandbox.refuses(&format!("denoise in.nrrd {output} --weight 0"), 2, message);
    }
}

#[test]
fn an_output_never_replaces_the_voxels_of_a_detached_input() {
    let sandbox = Sandbox::new();
    sandbox.write("a.nhdr", nrrd("data file: a.raw", &[]));
    sandbox.write("a.raw", [0; 8]);
    sandbox.refuses("denoise a.nhdr a.mhd --weight 1 --force", 2, "input");
}

#[test]
fn bare_voxels_are_read_as_described() {
    let sandbox = Sandbox::new();
    sandbox.write("in.vol", [0x1f, 0x8b, 8, 0, 0, 1, 0, 2]);
    sandbox.refuses("info in.vol --raw 2,2:u8", 2, "it has 8 bytes, and 2,2:u8 makes 4");
    sandbox.refuses("info in.vol --raw 2,2", 2, "not SHAPE:TYPE");
    for (raw, values) in [("2x2:u16be", &[0x1f8b, 0x800, 1, 2][..]), ("1,2:U16:4", &[256, 512])] {
        sandbox.json(&format!("denoise in.vol out.npy --weight 0 --force --raw {raw}"));
        assert_eq!(crate::read_npy::<u16>(&sandbox.path("out.npy")).as_slice().unwrap(), values);
    }

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut packed, &[1, 2, 3, 4, 5, 6]).unwrap();
    sandbox.write("in.raw.gz", packed.finish().unwrap());
    sandbox.refuses("denoise in.raw.gz short.npy --weight 0 --raw 2,2:u8", 2, "more than the 4 bytes");
    assert!(!sandbox.path("short.npy").exists());
    for (raw, values) in [("2,3:u8", &[1, 2, 3, 4, 5, 6][..]), ("2,2:u8:1", &[2, 3, 4, 5])] {
        sandbox.json(&format!("denoise in.raw.gz out.npy --weight 0 --force --raw {raw}"));
        assert_eq!(crate::read_npy::<u8>(&sandbox.path("out.npy")).as_slice().unwrap(), values);
    }
}
