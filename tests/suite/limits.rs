//! Runs under the limits that a shell or a scheduler sets, and under budgets that could make a reader repeat itself.

use std::process::Command;

use crate::{
    file_calls::FileCalls,
    files::{Ran, Sandbox, npy_dictionary, npy_with_header, tiff},
    support::noise,
};

/// The input's fingerprint is taken twice, and decodes nothing.
const FINGERPRINTS: u64 = 8 << 20;

fn run_under(sandbox: &Sandbox, limit: &str, line: &str) -> Ran {
    let (inner, mut shell) = (sandbox.command(line, "".as_ref()), Command::new("sh"));
    shell.env("STILLVOX_CHECKPOINT_SECONDS", "0");
    shell.args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"]).arg(inner.get_program()).args(inner.get_args());
    Ran::from(
        shell.current_dir(sandbox.path("")).envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))),
    )
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error() {
    let sandbox = Sandbox::with_input(&noise(&[40, 64, 64], 1));
    for output in ["out.npy", "out.zarr", "out.nii.gz"] {
        let ran = run_under(&sandbox, "-f 100", &format!("denoise in.npy {output} --weight 0.1"));
        assert!(ran.code == Some(1) && ran.stderr.contains("File too large"), "{:?} {}", ran.code, ran.stderr);
        assert_eq!(sandbox.names(), ["in.npy"]);
    }
}

#[test]
fn a_limit_that_leaves_no_room_for_the_state_does_not_stop_a_long_run() {
    let sandbox = Sandbox::with_input(&noise(&[24, 64, 64], 1));
    let line = "denoise in.npy out.npy --weight 0.2 --iterations 5000 --threads 1";
    let ran = run_under(&sandbox, "-f 1000", line);
    assert!(ran.code == Some(0) && ran.stderr.contains("the state cannot be kept"), "{}", ran.stderr);
    sandbox.json(&line.replace("out.npy", "free.npy"));
    assert!(sandbox.read("out.npy") == sandbox.read("free.npy"));
}

#[test]
fn a_region_of_a_fortran_file_finds_its_offset_and_its_weight_in_the_files_own_order() {
    let (sandbox, calls) = (Sandbox::new(), FileCalls::build());
    let counts = noise(&[100, 200, 150], 1).mapv(|value| 3_000_000_000 + (100.0 * value) as u32);
    for (name, is_fortran, samples) in [("c.npy", false, counts.view()), ("fortran.npy", true, counts.t())] {
        let bytes: Vec<u8> = samples.iter().flat_map(|count| count.to_le_bytes()).collect();
        sandbox.write(name, npy_with_header(&npy_dictionary("<u4", is_fortran, counts.shape()), &bytes));
        let line = format!("denoise {name} out-{name} --iterations 2 --region 0:4,0:16,0:16 --host-memory 8MiB");
        let read = calls.bytes_read(&sandbox, &line, name);
        assert!(read < 2 * bytes.len() as u64 + FINGERPRINTS, "{name}: {read}");
    }
    assert!(sandbox.read("out-c.npy") == sandbox.read("out-fortran.npy"));
}

#[test]
fn a_limit_on_the_address_space_means_fewer_threads() {
    let sandbox = Sandbox::with_input(&noise(&[64, 128, 128], 1));
    sandbox.json("denoise in.npy free.zarr --weight 0.1");
    for threads in [64, 1000] {
        let ran = run_under(
            &sandbox,
            "-v 1048576",
            &format!("denoise in.npy out.zarr --weight 0.1 --threads {threads} --force"),
        );
        assert!(ran.code == Some(0) && ran.stderr.contains(&format!("of {threads} threads")), "{}", ran.stderr);
        assert_eq!(sandbox.values("out.zarr"), sandbox.values("free.zarr"));
    }
}

#[test]
fn slices_that_are_each_one_compressed_piece_are_decoded_about_twice_at_most() {
    let (sandbox, calls, mut rng) = (Sandbox::new(), FileCalls::build(), fastrand::Rng::with_seed(1));
    let slices: Vec<Vec<u8>> = (0..24).map(|_| (0..1 << 20).map(|_| rng.u8(..)).collect()).collect();
    let words: Vec<Vec<u16>> = slices.iter().map(|slice| bytemuck::pod_collect_to_vec(slice)).collect();
    let pages: Vec<_> = words.iter().map(|slice| (1024, 512, &slice[..])).collect();
    sandbox.write("in.tif", tiff(&pages, tiff::encoder::Compression::Deflate(tiff::encoder::DeflateLevel::Fast)));
    let array = r#"{"zarr_format": 2, "shape": [24, 1024, 1024], "chunks": [1, 1024, 1024], "dtype": "|u1",
        "compressor": {"id": "zlib"}, "fill_value": 0, "order": "C", "filters": null}"#;
    sandbox.write("in.zarr/.zarray", array);
    for (index, slice) in slices.iter().enumerate() {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::none());
        std::io::Write::write_all(&mut encoder, slice).unwrap();
        sandbox.write(&format!("in.zarr/{index}.0.0"), encoder.finish().unwrap());
    }
    for (name, bytes) in [("in.tif", sandbox.read("in.tif").len() as u64), ("in.zarr", 24 << 20)] {
        for flags in ["--iterations 2", "--iterations 2 --region :,1:,:", "--iterations 20 --weight 5"] {
            let line = format!("denoise {name} out.npy --host-memory 16MiB --force {flags}");
            let read = calls.bytes_read(&sandbox, &line, name);
            assert!((bytes..bytes * 21 / 10 + FINGERPRINTS).contains(&read), "{line}: {read} of {bytes}");
        }
    }
}

#[test]
fn rows_of_small_strips_are_not_decoded_again_for_each_tile() {
    let (sandbox, calls, mut rng) = (Sandbox::new(), FileCalls::build(), fastrand::Rng::with_seed(1));
    let pages: Vec<Vec<u16>> = (0..400).map(|_| (0..10_000).map(|_| rng.u16(..)).collect()).collect();
    let pages: Vec<_> = pages.iter().map(|page| (1, 10_000, &page[..])).collect();
    sandbox.write("in.tif", tiff(&pages, tiff::encoder::Compression::Deflate(tiff::encoder::DeflateLevel::Fast)));
    let line = "denoise in.tif out.npy --weight 5 --iterations 2 --device-memory 300KiB";
    let (bytes, read) = (sandbox.read("in.tif").len() as u64, calls.bytes_read(&sandbox, line, "in.tif"));
    assert!(read < 2 * bytes + FINGERPRINTS, "{read} of {bytes}");
}
