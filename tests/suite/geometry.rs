//! What an output says of itself, when flags or its format disagree with the input.

use serde_json::json;
use stillvox::{
    DType, Denoiser, Device,
    files::{self, Header},
};

use crate::{files::Sandbox, support::noise};

fn save(sandbox: &Sandbox, name: &str, header: &Header) {
    let mut writer = files::create(sandbox.path(name), header).unwrap();
    let copy = Denoiser::builder().weight(0.0).axes(header.axes().unwrap());
    copy.build(&Device::open("cpu").unwrap()).unwrap().run(&mut noise(header.shape(), 1).view(), &mut writer).unwrap();
    writer.finish().unwrap();
}

#[test]
fn a_spacing_that_is_given_shapes_the_smoothing_and_leaves_the_calibration() {
    let sandbox = Sandbox::with_input(&noise(&[5, 6, 7], 1));
    let header = Header::new(&[5, 6, 7], DType::F32).with_axes("ZYX").unwrap();
    let flags = "--weight 0.2 --spacing 2,1,1 --force";
    sandbox.json(&format!("denoise in.npy bare.nrrd {flags}"));
    assert_eq!(sandbox.json("info bare.nrrd")["spacing"], json!([2.0, 1.0, 1.0]));

    for suffix in ["tif", "nrrd", "nii", "ome.zarr"] {
        let [input, output] = ["in", "out"].map(|name| format!("{name}.{suffix}"));
        save(&sandbox, &input, &header.clone().with_spacing(&[0.4, 0.094, 0.094], Some("µm")).unwrap());
        sandbox.json(&format!("denoise {input} {output} {flags}"));
        let [before, mut after] = [&input, &output].map(|name| sandbox.json(&format!("info {name}")));
        assert_eq!(after["provenance"].take()["input"], json!(input));
        assert!(before == after && after["unit"].is_string(), "{before} {after}");
        assert_eq!(sandbox.values(&output), sandbox.values("bare.nrrd"));
    }
}

#[test]
fn axes_that_contradict_the_files_own_get_a_warning() {
    let sandbox = Sandbox::new();
    save(&sandbox, "in.tif", &Header::new(&[17, 2, 5, 6], DType::F32).with_axes("ZCYX").unwrap());
    for (axes, warns) in [("CZYX", true), ("TZYX", true), ("ZCYX", false), ("TCYX", false)] {
        let ran = sandbox.run(&format!("denoise in.tif out.npy --weight 0.01 --force --axes {axes}"));
        let has_warned =
            ["warning: the file's axes are ZCYX", "relabels", "to reorder"].map(|text| ran.stderr.contains(text));
        assert!(ran.code == Some(0) && has_warned == [warns; 3], "{axes}: {}", ran.stderr);
    }
}

#[test]
fn a_type_that_the_format_widens_is_reported_as_it_is_stored() {
    let sandbox = Sandbox::with_input(&noise(&[5, 6, 7], 1));
    for (output, dtype, stored) in
        [("a.mrc", "u8", "uint16"), ("a.nii.gz", "f16", "float32"), ("a.nrrd", "u8", "uint8")]
    {
        assert_eq!(sandbox.json(&format!("denoise in.npy {output} --weight 0.1 --dtype {dtype}"))["dtype"], stored);
        assert_eq!(sandbox.json(&format!("info {output}"))["dtype"], stored);
    }
}

#[test]
#[cfg(unix)]
fn a_name_that_a_detached_header_cannot_hold_is_refused() {
    let sandbox = Sandbox::with_input(&noise(&[5, 6, 7], 1));
    for suffix in ["mhd", "nhdr"] {
        for name in ["a\nb", "a\rb", "\ta"] {
            sandbox.refuses(&format!("denoise in.npy {name}.{suffix} --weight 0"), 2, "choose another name");
        }
        for name in ["\u{a0}a", "list", "a%d 1 2 1", "a%d", "µ=#:"] {
            let path = std::path::PathBuf::from(format!("{name}.{suffix}"));
            sandbox.json_with("denoise in.npy {} --weight 0 --force", &path);
            assert_eq!(sandbox.values(&path), sandbox.values("in.npy"));
        }
    }
    sandbox.json("denoise in.npy a\nb.mha --weight 0");
}
