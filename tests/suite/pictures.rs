//! `--preview` and `tune`.

use std::collections::HashMap;

use ndarray::{ArrayD, IxDyn, s};
use serde_json::json;

use crate::{
    files::{Sandbox, npy, npy_dictionary, npy_with_header},
    support::noise,
};

const WHITE: [u8; 3] = [255; 3];

/// How many pixels have each colour.
fn colours(sandbox: &Sandbox, name: &str) -> HashMap<[u8; 3], usize> {
    let mut reader = png::Decoder::new(std::io::Cursor::new(sandbox.read(name))).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut bytes).unwrap();
    let mut counts = HashMap::new();
    bytes.as_chunks().0.iter().for_each(|&pixel| *counts.entry(pixel).or_default() += 1);
    counts
}

#[test]
fn a_preview_shows_three_slices_in_proportion_whatever_the_budget() {
    let mut input = noise(&[21, 60, 70], 1);
    input[[10, 30, 35]] = f32::NAN;
    let sandbox = Sandbox::with_input(&input);
    let line = "denoise in.npy out.npy --weight 0.1 --iterations 4 --nan keep --spacing 2,1,1 --device cpu --force";
    sandbox.json(&format!("{line} --preview a.png"));
    let tight = sandbox.json(&format!("{line} --preview b.png --device-memory 200KiB"));
    assert!(tight["plan"]["tiles"].as_u64().unwrap() > 1 && sandbox.read("a.png") == sandbox.read("b.png"));
    // 420 pixels for 70 voxels make the NaN 6×6 in one slice and 12×6 in two, in each of three columns.
    assert_eq!(colours(&sandbox, "a.png")[&[0, 70, 140]], 3 * (36 + 2 * 72));

    sandbox.json(&format!("{line} --preview c.png --region 9:12,20:41,33:38"));
    assert_eq!(colours(&sandbox, "c.png")[&[0, 70, 140]], 3 * (400 + 2 * 800));
}

#[test]
fn a_preview_of_a_large_colour_image_is_thinned_and_keeps_its_colours() {
    let mut input = ArrayD::zeros(IxDyn(&[100, 1280, 3]));
    input.slice_mut(s![.., ..640, 0]).fill(1.0);
    let sandbox = Sandbox::with_input(&input);
    sandbox.json("denoise in.npy out.npy --weight 0 --axes YXC --preview p.png");
    assert_eq!(colours(&sandbox, "p.png")[&[255, 0, 0]], 2 * 50 * 320);
}

#[test]
fn a_preview_and_tune_show_every_channel_in_its_own_greys() {
    let mut input = noise(&[3, 64, 64], 1);
    for (channel, mut image) in input.outer_iter_mut().enumerate() {
        image *= 100_f32.powi(channel as i32);
        image.slice_mut(s![0, ..1 << channel]).fill(f32::NAN);
    }
    let (sandbox, flags) = (Sandbox::with_input(&input), "--axes CYX --nan keep --weight 0.1,10,1000 --iterations 4");
    sandbox.json(&format!("denoise in.npy out.npy {flags} --preview p.png"));
    let preview = colours(&sandbox, "p.png");
    // The seven NaNs are 10×10 pixels in each of three columns, and 6×6 in eleven panels.
    assert!(preview[&[0, 70, 140]] == 7 * 100 * 3 && preview[&[0; 3]] < 640 * 640 / 4, "{}", preview[&[0; 3]]);
    let tuned = sandbox.json(&format!("tune in.npy t.png {flags}"));
    assert_eq!(colours(&sandbox, "t.png")[&[0, 70, 140]], 7 * 36 * 11);
    assert_eq!([&tuned["weight"], &tuned["weights"]], [&json!(0.1), &json!([0.025, 0.05, 0.1, 0.2, 0.4])]);
    sandbox.json("tune in.npy t.png --axes CYX --nan keep --weight 0.1 --couple-channels --force");
}

#[test]
fn a_bad_name_for_a_picture_is_refused_before_any_work() {
    let sandbox = Sandbox::with_input(&noise(&[2, 8, 8], 1));
    sandbox.write("old.png", "mine");
    sandbox.write("volume.png", npy(&noise(&[8, 8], 1)));
    sandbox.refuses("denoise in.npy out.npy --preview old.png", 1, "--force");
    sandbox.refuses("denoise in.npy out.npy --preview p.jpg", 2, "must end in .png");
    sandbox.refuses("denoise in.npy out.npy --preview no/p.png", 1, "cannot write");
    sandbox.refuses("denoise in.npy out/ --preview out/p.png", 2, "over or into");
    sandbox.refuses("denoise volume.png out.npy --preview ./volume.png --force", 2, "over or into");
    sandbox.refuses("tune volume.png volume.png --force", 2, "over or into");
    sandbox.refuses("tune in.npy old.png", 1, "--force");
    sandbox.refuses("tune in.npy new.png --weight 0", 2, "positive");
    assert_eq!(sandbox.read("old.png"), b"mine");
}

#[test]
fn tune_finds_the_content_and_tries_weights_around_the_automatic_one() {
    let mut input = ArrayD::zeros(IxDyn(&[40, 900]));
    input.slice_mut(s![.., 50..200]).assign(&(noise(&[40, 150], 1) + 3.0));
    let sandbox = Sandbox::with_input(&input);
    let weight = sandbox.json("denoise in.npy out.npy --device cpu")["weight"].as_f64().unwrap();
    let tuned = sandbox.json("tune in.npy t.png --device cpu");
    assert_eq!(tuned["weights"], json!([0.25, 0.5, 1.0, 2.0, 4.0].map(|factor| factor * weight)));
    assert_eq!(tuned["region"], "0:40,70:262");
    assert!(colours(&sandbox, "t.png")[&WHITE] > 0);

    let tuned = sandbox.json("tune in.npy t.png --device cpu --weight 0.02 --region 5:25,60:90 --force");
    let whole = sandbox.json("denoise in.npy out.npy --device cpu --weight 0.04 --region 5:25,60:90 --force");
    assert_eq!([&tuned["region"], &tuned["rms_changes"][3]], [&json!("5:25,60:90"), &whole["rms_change"]]);
}

#[test]
fn pictures_of_data_with_a_large_offset_show_its_variations() {
    let (sandbox, input) = (Sandbox::new(), noise(&[40, 50], 1));
    let bytes: Vec<u8> = input.iter().flat_map(|&value| (1e9 + f64::from(value)).to_le_bytes()).collect();
    sandbox.write("in.npy", npy_with_header(&npy_dictionary("<f8", false, input.shape()), &bytes));
    sandbox.json("denoise in.npy out.npy --weight 0.1 --preview preview.png");
    sandbox.json("tune in.npy tune.png --weight 0.1");
    assert!(["preview.png", "tune.png"].iter().all(|name| colours(&sandbox, name).len() > 200));
}
