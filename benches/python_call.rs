//! The Rust half of `python_call.py`. For each line on stdin, which names a file of 256³ floats, it
//! prints the seconds that `stillvox::denoise` takes over them.

use std::{error::Error, hint::black_box, time::Instant};

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo bench` passes a flag, and has nothing to say on stdin.
    for path in std::io::stdin().lines().take(if std::env::args().len() > 1 { 0 } else { usize::MAX }) {
        let samples = std::fs::read(path?)?.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect();
        let noisy = ndarray::Array3::from_shape_vec([256; 3], samples)?;
        let started = Instant::now();
        drop(black_box(stillvox::denoise(noisy.view(), 0.067)?));
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
