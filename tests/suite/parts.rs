//! Job arrays.

use std::process::Stdio;

use serde_json::json;

use crate::{files::Sandbox, support::noise};

const FLAGS: &str = "--iterations 6 --dtype f64";

#[test]
fn three_parts_at_once_have_the_bits_of_a_single_run() {
    let sandbox = Sandbox::with_input(&noise(&[100, 70, 66], 1));
    let single = sandbox.json(&format!("denoise in.npy single.npy {FLAGS}"));
    let start = |index| {
        let line = format!("denoise in.npy out.zarr {FLAGS} --part {index}/3");
        sandbox.command(&line, "".as_ref()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for child in [0, 1, 2].map(start) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(sandbox.values("out.zarr"), sandbox.values("single.npy"));
    let parts = &sandbox.json("info out.zarr")["parts"];
    let ratio = parts["rms_error_bound"].as_f64().unwrap() / single["rms_error_bound"].as_f64().unwrap();
    assert!(parts["missing"] == json!([]) && (ratio - 1.0).abs() < 1e-3, "{parts}");
}

#[test]
fn the_parts_of_every_model_have_the_bits_and_the_bound_of_a_single_run() {
    let sandbox = Sandbox::with_input(&(noise(&[2, 70, 66, 20], 1) * 30.0));
    for flags in ["--model tgv --weight 6,3", "--couple-channels --weight 6", "--noise poisson", "--model auto"] {
        let flags = format!("--axes CZYX --iterations 6 {flags}");
        let single = sandbox.json(&format!("denoise in.npy single.npy --force {flags}"));
        let [.., last] =
            [2, 0, 1].map(|index| sandbox.json(&format!("denoise in.npy out.zarr {flags} --part {index}/3")));
        sandbox.json("denoise out.zarr joined.npy --axes CZYX --weight 0 --force");
        let [joined, whole] = ["joined.npy", "single.npy"].map(|name| crate::read_npy::<f32>(&sandbox.path(name)));
        assert_eq!(joined, whole, "{flags}");
        let ratio = last["parts"]["rms_error_bound"].as_f64().unwrap() / single["rms_error_bound"].as_f64().unwrap();
        assert!((ratio - 1.0).abs() < 1e-3 && last["arguments"] == single["arguments"], "{last}, {single}");
        std::fs::remove_dir_all(sandbox.path("out.zarr")).unwrap();
    }
}

#[test]
fn parts_come_in_any_order_and_may_repeat_or_be_empty() {
    let sandbox = Sandbox::with_input(&noise(&[100, 70, 66], 1));
    let flags = format!("{FLAGS} --weight 0.2 --region 20:90,:,:64");
    let line = |part: &str| format!("denoise in.npy out.ome.zarr {flags} --part {part}");
    for part in ["6/7", "1/7", "1/7"] {
        sandbox.json(&line(part));
    }
    let info = sandbox.json("info out.ome.zarr");
    assert_eq!([&info["shape"], &info["parts"]["missing"]], [&json!([70, 70, 64]), &json!([0, 2, 3, 4, 5])]);
    assert!(!sandbox.path("out.ome.zarr/zarr.json").exists());
    sandbox.refuses("denoise out.ome.zarr copy.npy", 1, "run its parts 0,2-5");
    sandbox.refuses(&line("0/8"), 1, "it has 7 parts");
    sandbox.refuses(&line("0/7 --min 0"), 1, "--min was -inf");
    let (path, run) = ("out.ome.zarr/stillvox-parts/run.json", sandbox.read("out.ome.zarr/stillvox-parts/run.json"));
    let mut recut: serde_json::Value = serde_json::from_slice(&run).unwrap();
    recut["chunk_shape"] = json!([8, 8, 8]);
    sandbox.write(path, recut.to_string());
    sandbox.refuses(&line("0/7"), 1, "it has chunks of 8×8×8");
    sandbox.write(path, run);
    sandbox.refuses(&line("7/7"), 2, "is not a part");
    sandbox.refuses("denoise in.npy out.tif --part 0/2", 2, "only a Zarr store");
    sandbox.refuses("denoise in.npy new.zarr --part 0/2 --tolerance 1", 2, "(--iterations)");

    for part in ["5/7", "0/7", "3/7", "2/7", "4/7"] {
        sandbox.json(&line(part));
    }
    std::fs::remove_file(sandbox.path("out.ome.zarr/zarr.json")).unwrap();
    assert_eq!(sandbox.json("info out.ome.zarr")["parts"]["missing"], json!([0]));
    sandbox.json(&line("0/7"));
    sandbox.json(&format!("denoise in.npy single.zarr {flags}"));
    assert_eq!(sandbox.values("out.ome.zarr"), sandbox.values("single.zarr"));
    sandbox.refuses("denoise in.npy single.zarr --part 0/2 --force", 1, "was not made by parts");
    sandbox.json("denoise in.npy out.ome.zarr --weight 0 --force");
}

#[test]
fn a_part_knows_its_input_by_the_array_that_it_reads() {
    let sandbox = Sandbox::with_input(&noise(&[4, 5], 1));
    sandbox.json("denoise in.npy in.ome.zarr --weight 0");
    let line = "denoise in.ome.zarr out.zarr --weight 1 --part 0/1";
    sandbox.json(line);
    sandbox.write("in.ome.zarr/labels/zarr.json", "{}");
    sandbox.write("in.ome.zarr/0/.DS_Store", "");
    sandbox.json(line);
    sandbox.write("in.ome.zarr/0/c/0/0", "");
    sandbox.refuses(line, 1, "the input has another size");
}

#[test]
fn a_part_whose_chunks_are_gone_is_missing_until_it_is_run_again() {
    let sandbox = Sandbox::with_input(&noise(&[100, 70, 66], 1));
    sandbox.json(&format!("denoise in.npy single.npy {FLAGS} --weight 0.2"));
    for (store, array) in [("out.zarr", "out.zarr"), ("out.ome.zarr", "out.ome.zarr/0")] {
        let part = |index| sandbox.json(&format!("denoise in.npy {store} {FLAGS} --weight 0.2 --part {index}/2"));
        part(0);
        let last_chunk = crate::files::files_under(&sandbox.path(array).join("c")).into_iter().max().unwrap();
        std::fs::remove_file(&last_chunk).unwrap();
        assert_eq!(part(1)["parts"]["missing"], json!([0]));
        assert!(!sandbox.path(store).join("zarr.json").exists());
        assert_eq!(part(0)["parts"]["missing"], json!([]));
        assert_eq!(sandbox.values(store), sandbox.values("single.npy"));

        std::fs::write(&last_chunk, "").unwrap();
        assert_eq!(sandbox.json(&format!("info {store}"))["parts"]["missing"], json!([0]));
        sandbox.refuses(&format!("denoise {store} copy.npy"), 1, "run its parts 0");
    }
}
