//! Files that other programs wrote, files that we write, and damaged ones.

use ndarray::{ArrayD, IxDyn};
use serde_json::{Value, json};
use tiff::encoder::{Compression, DeflateLevel};

use crate::{
    files::{Sandbox, npy, npy_dictionary, npy_with_header, tiff},
    support::{data, noise},
};

#[test]
fn public_files_read_as_their_reference_readers_read_them() {
    let Some(corpus) = data("corpus") else { return };
    let manifest: Vec<Value> = serde_json::from_slice(&std::fs::read(corpus.join("MANIFEST.json")).unwrap()).unwrap();
    let (sandbox, mut checked) = (Sandbox::new(), 0);
    for entry in manifest.iter().filter(|entry| entry["format"] == "tiff" || entry["format"] == "npy") {
        let path = corpus.join(entry["path"].as_str().unwrap());
        println!("{path:?}");
        if path.ends_with("shapes_multi_size.tif") {
            let ran = crate::files::Ran::from(&mut sandbox.command("info {}", &path));
            assert!(ran.code == Some(1) && ran.stderr.contains("page 2 is"), "{}", ran.stderr);
            continue;
        }
        let info = sandbox.json_with("info {}", &path);
        assert_eq!([&info["shape"], &info["dtype"]], [&entry["shape"], &entry["dtype"]]);
        if entry["format"] == "tiff" {
            assert_eq!(info["axes"], entry["axes"].as_str().unwrap().replace('I', "Z").replace('S', "C"));
            let sizes = |spacing: &Value| {
                spacing
                    .as_array()
                    .map(|sizes| sizes.iter().map(|size| size.as_f64().map(|size| size as f32)).collect::<Vec<_>>())
            };
            assert_eq!(sizes(&info["spacing"]), sizes(&entry["spacing"]));
        }
        let values = sandbox.values(&path);
        assert!((values.mean().unwrap() / entry["mean"].as_f64().unwrap() - 1.0).abs() < 1e-9);
        for sample in entry["samples"].as_array().unwrap() {
            let index: Vec<usize> = serde_json::from_value(sample["index"].clone()).unwrap();
            assert_eq!(values[IxDyn(&index)] as f32, sample["value"].as_f64().unwrap() as f32);
        }

        // Reading by tile gives what reading whole does.
        let axes = info["axes"].as_str().unwrap();
        sandbox
            .json(&format!("denoise values.npy whole.npy --weight 9 --iterations 2 --force --dtype f32 --axes {axes}"));
        let cubes = vec!["1"; axes.matches(['Z', 'Y', 'X']).count()].join(",");
        sandbox.json_with(&format!("denoise {{}} cut.npy --weight 9 --iterations 2 --force --dtype f32 --spacing {cubes} --device-memory 1MiB"), &path);
        assert!(sandbox.read("whole.npy") == sandbox.read("cut.npy"));
        checked += 1;
    }
    assert!(checked >= 20);
}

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
    sandbox.refuses("info colours", 1, "count along two axes");
    sandbox.write("scän/preview.tif", slice(0));
    sandbox.refuses("info scän", 1, "not of one series");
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
        (b"hello, world", "neither a TIFF nor"),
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

#[test]
fn no_corruption_of_a_header_panics() {
    let (sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(7));
    sandbox.write("in.npy", npy(&noise(&[2, 2, 3], 1)));
    sandbox.json("denoise in.npy ours.tif --weight 0 --spacing 1,2,3");
    let pages = [(2, 3, &[1, 2, 3, 4, 5, 6][..]); 2];
    let seeds = [
        sandbox.read("in.npy"),
        sandbox.read("ours.tif"),
        tiff(&pages, Compression::Lzw),
        tiff(&pages, Compression::Packbits),
    ];
    for case in 0..600 {
        let mut bytes = seeds[case % seeds.len()].clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 1, 255, rng.u8(..)][rng.usize(..4)];
        }
        sandbox.write("in.dat", &bytes);
        let ran = sandbox.run("denoise in.dat out.tif --weight 0 --force --threads 1");
        assert!(matches!(ran.code, Some(0..=2)) && !ran.stderr.contains("panicked"), "case {case}: {}", ran.stderr);
    }
}
