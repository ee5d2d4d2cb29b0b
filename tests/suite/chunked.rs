//! HDF5 and Zarr through the command line. `tests/peers` has them against h5py and zarr.

use serde_json::json;

use crate::{
    files::{Sandbox, npy},
    support::{data, noise},
};

#[test]
fn hdf5_and_zarr_keep_values_axes_and_spacing_and_denoise_as_npy_does() {
    let (sandbox, input) = (Sandbox::new(), noise(&[2, 9, 20, 31], 1));
    sandbox.write("in.npy", npy(&input));
    let (given, solving) = ("--axes CZYX --spacing 2,0.5,0.25", "--weight 0.1 --iterations 2 --force");
    sandbox.json(&format!("denoise in.npy expected.npy {given} {solving}"));
    for (name, format) in [("é.H5", "hdf5"), ("a.nxs", "nexus"), ("a.zarr", "zarr"), ("b.OME.Zarr/", "ome-zarr")] {
        sandbox.json(&format!("denoise in.npy {name} --weight 0 {given}"));
        let info = sandbox.json(&format!("info {name}"));
        assert_eq!([&info["format"], &info["axes"]], [format, "CZYX"]);
        assert_eq!(info["spacing"], json!([null, 2.0, 0.5, 0.25]));
        assert_eq!(sandbox.values(name), input.mapv(f64::from));
        sandbox.json(&format!("denoise {name} out.npy {solving}"));
        assert!(sandbox.read("out.npy") == sandbox.read("expected.npy"));
    }
}

#[test]
fn only_an_earlier_store_is_replaced() {
    let (sandbox, small) = (Sandbox::new(), noise(&[3, 4, 5], 2));
    sandbox.write("large.npy", npy(&noise(&[2, 3, 4, 5], 1)));
    sandbox.write("small.npy", npy(&small));
    for name in ["a.zarr", "a.ome.zarr"] {
        sandbox.json(&format!("denoise large.npy {name} --weight 0 --axes TZYX"));
        sandbox.refuses(&format!("denoise small.npy {name} --weight 0"), 1, "--force");
        sandbox.json(&format!("denoise small.npy {name} --weight 0 --force"));
        assert_eq!(sandbox.values(name), small.mapv(f64::from));
        sandbox.write(&format!("{name}/labels/zarr.json"), "{}");
        sandbox.refuses(&format!("denoise small.npy {name} --weight 0 --force"), 1, "never replaced");
    }
    sandbox.refuses("denoise small.npy b.ome.zarr --weight 0 --axes TCX", 2, "without .ome");
}

#[test]
fn an_output_never_replaces_the_array_that_is_read_from_a_group() {
    let sandbox = Sandbox::with_input(&noise(&[3, 4], 1));
    sandbox.write("group.zarr/zarr.json", r#"{"zarr_format": 3, "node_type": "group"}"#);
    sandbox.json("denoise in.npy group.zarr/raw.zarr --weight 0");
    sandbox.refuses("denoise group.zarr group.zarr/raw.zarr --weight 1 --force", 2, "is the input");
    sandbox.json("denoise group.zarr group.zarr/clean.zarr --weight 1");
}

#[test]
fn several_datasets_are_listed() {
    let Some(path) = data("corpus/hdf5/tooth.h5") else { return };
    let sandbox = Sandbox::new();
    sandbox.write("tooth.h5", std::fs::read(path).unwrap());
    let choices = "--dataset 'exchange/data'  181×2×640\n  --dataset 'exchange/data_dark'  10×2×640\n";
    sandbox.refuses("info tooth.h5", 1, choices);
    sandbox.refuses("info tooth.h5 --dataset exchange/date", 2, choices);
}
