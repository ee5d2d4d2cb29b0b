//! The public API and the command line, on every backend. One binary, so that it links once.

mod accuracy;
mod api;
mod auto;
mod cases;
#[cfg(feature = "cli")]
mod chunked;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod corpus;
#[cfg(all(feature = "cli", feature = "cuda"))]
mod cuda_driver;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod drivers;
#[cfg(feature = "files")]
mod file_api;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod file_calls;
#[cfg(feature = "cli")]
mod files;
#[cfg(feature = "cli")]
mod formats;
#[cfg(feature = "cli")]
mod geometry;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod limits;
mod models;
mod options;
#[cfg(feature = "cli")]
mod parts;
#[cfg(feature = "cli")]
mod pictures;
#[cfg(feature = "cli")]
mod precision;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod publishing;
#[path = "../support/reference.rs"]
mod reference;
#[cfg(feature = "cli")]
mod released;
mod resident;
#[cfg(feature = "cli")]
mod resume;
#[cfg(feature = "cli")]
mod snapshot;
#[path = "../support/mod.rs"]
mod support;
mod weight;

fn read_npy<T: npyz::Deserialize>(path: &std::path::Path) -> ndarray::ArrayD<T> {
    let file = npyz::NpyFile::new(std::io::BufReader::new(std::fs::File::open(path).unwrap())).unwrap();
    assert_eq!(file.order(), npyz::Order::C);
    let shape: Vec<usize> = file.shape().iter().map(|&side| side as usize).collect();
    ndarray::ArrayD::from_shape_vec(shape, file.into_vec().unwrap()).unwrap()
}
