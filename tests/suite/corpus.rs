//! Public files, against what each format's reference reader gives for them.

use std::path::Path;

use ndarray::IxDyn;
use serde_json::Value;

use crate::{
    files::{Ran, Sandbox},
    support::data,
};

fn check(entry: &Value, path: &Path) {
    let sandbox = Sandbox::new();
    let dataset = entry["dataset"].as_str().map(|name| format!(" --dataset {name}")).unwrap_or_default();
    let info = sandbox.json_with(&format!("info {{}}{dataset}"), path);
    assert_eq!(info["shape"], entry["shape"]);
    // The manifest has the type that is stored, and the values that a slope and an intercept make of it.
    let scaled =
        [("slope", 1.0), ("inter", 0.0)].map(|(key, none)| entry["details"][key].as_f64().is_some_and(|is| is != none));
    assert_eq!(info["dtype"], entry["dtype"]);
    assert_eq!(info["scaled_dtype"] == "float32", scaled.contains(&true), "{info}");
    let axes = info["axes"].as_str().unwrap();
    if entry["format"] != "npy" {
        assert_eq!(axes, entry["axes"].as_str().unwrap().replace(['I', 'Q'], "Z").replace('S', "C"));
    }
    let sizes = |spacing: &Value| {
        let spatial = axes.chars().zip(spacing.as_array()?).filter(|axis| "ZYX".contains(axis.0));
        Some(spatial.map(|axis| axis.1.as_f64().unwrap() as f32).collect::<Vec<_>>())
    };
    assert_eq!(sizes(&info["spacing"]), sizes(&entry["spacing"]));

    let near = |found: f64, recorded: &Value| {
        let (recorded, tolerance) = (recorded.as_f64().unwrap(), if scaled[0] { 1e-7 } else { 1e-9 });
        assert!((found - recorded).abs() <= tolerance * recorded.abs(), "{found} is not {recorded}");
    };
    let bytes = entry["dtype"] == "uint8";
    let dtype = if bytes { "u8" } else { "f64" };
    sandbox.json_with(&format!("denoise {{}} values.npy --weight 0 --dtype {dtype}{dataset}"), path);
    let values = match bytes {
        true => crate::read_npy::<u8>(&sandbox.path("values.npy")).mapv(f64::from),
        false => crate::read_npy(&sandbox.path("values.npy")),
    };
    if path.ends_with("frogtissue.mhd") {
        // Its CompressedDataSize is stale, so ITK stops early and leaves zeros. zlib gives the mean of it all.
        near(values.iter().take(30_963_285).sum::<f64>() / values.len() as f64, &entry["mean"]);
        near(values.mean().unwrap(), &0.384_213_767_209_011_24.into());
    } else {
        near(values.mean().unwrap(), &entry["mean"]);
    }
    near(values.fold(f64::MAX, |least, &value| least.min(value)), &entry["min"]);
    near(values.fold(f64::MIN, |most, &value| most.max(value)), &entry["max"]);
    for sample in entry["samples"].as_array().unwrap() {
        let index: Vec<usize> = serde_json::from_value(sample["index"].clone()).unwrap();
        near(values[IxDyn(&index)], &sample["value"]);
    }

    // Reading by tile gives what reading whole does.
    if values.len() < 10_000_000 {
        let cubes = vec!["1"; axes.matches(['Z', 'Y', 'X']).count()].join(",");
        let options = format!("--weight 9 --iterations 2 --dtype f32 --axes {axes} --spacing {cubes}");
        sandbox.json(&format!("denoise values.npy whole.npy {options}"));
        sandbox.json_with(&format!("denoise {{}} cut.npy {options} --device-memory 1MiB{dataset}"), path);
        assert!(sandbox.read("whole.npy") == sandbox.read("cut.npy"));
    }
}

#[test]
fn public_files_read_as_their_reference_readers_read_them() {
    let Some(corpus) = data("corpus") else { return };
    let manifest: Vec<Value> = serde_json::from_slice(&std::fs::read(corpus.join("MANIFEST.json")).unwrap()).unwrap();
    assert!(!manifest.is_empty());
    for entry in &manifest {
        let path = corpus.join(entry["path"].as_str().unwrap());
        println!("{path:?}");
        if path.ends_with("shapes_multi_size.tif") {
            let ran = Ran::from(&mut Sandbox::new().command("info {}", &path));
            assert!(ran.code == Some(1) && ran.stderr.contains("page 2 is"), "{}", ran.stderr);
        } else {
            check(entry, &path);
        }
    }
}
