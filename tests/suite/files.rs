//! Runs the command in a folder of its own, and makes files for it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use ndarray::ArrayD;
use serde_json::Value;

/// A path that cargo gave at build time, unless the variable of that name is set now. That lets the
/// tests run on a machine with no checkout.
macro_rules! cargo_path {
    ($name:literal) => {
        PathBuf::from(std::env::var_os($name).unwrap_or_else(|| env!($name).into()))
    };
}

pub fn package_root() -> PathBuf {
    cargo_path!("CARGO_MANIFEST_DIR")
}

fn binary() -> PathBuf {
    cargo_path!("CARGO_BIN_EXE_stillvox")
}

/// The folder that commands run in, and the one that they have as the user's cache.
pub struct Sandbox(tempfile::TempDir, tempfile::TempDir);

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap())
    }

    /// With `in.npy` in it.
    pub fn with_input(input: &ArrayD<f32>) -> Self {
        let sandbox = Self::new();
        sandbox.write("in.npy", npy(input));
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `line` is split at spaces, and `{}` in it stands for `path`. The default device is the CPU.
    pub fn command(&self, line: &str, path: &Path) -> Command {
        let mut command = Command::new(binary());
        command.args(line.split(' ').map(|word| if word == "{}" { path.as_os_str() } else { word.as_ref() }));
        command.current_dir(self.0.path()).env("STILLVOX_DEVICE", "cpu").env_remove("RUST_LOG");
        command.env("STILLVOX_CACHE_DIR", self.1.path());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::from(&mut self.command(line, Path::new("")))
    }

    #[track_caller]
    pub fn json_with(&self, line: &str, path: &Path) -> Value {
        let ran = Ran::from(self.command(line, path).arg("--json"));
        assert_eq!(ran.code, Some(0), "{line} {path:?}: {}", ran.stderr);
        serde_json::from_str(&ran.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.json_with(line, Path::new(""))
    }

    /// The command must fail with this code and message, and leave the folder as it was.
    #[track_caller]
    pub fn refuses(&self, line: &str, code: i32, message: &str) {
        let before = self.names();
        let ran = self.run(line);
        assert!(ran.code == Some(code) && ran.stderr.contains(message), "{line}: {:?}, {}", ran.code, ran.stderr);
        assert_eq!(self.names(), before, "{line}");
    }

    /// The volume at `path`, by way of an exact copy.
    #[track_caller]
    pub fn values(&self, path: impl AsRef<Path>) -> ArrayD<f64> {
        self.json_with("denoise {} values.npy --weight 0 --dtype f64 --force", path.as_ref());
        crate::read_npy(&self.path("values.npy"))
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code(), stdout, stderr }
    }
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// As Ctrl-C does.
#[cfg(unix)]
pub fn interrupt(child: &std::process::Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
}

pub fn npy_with_header(dictionary: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(dictionary.len() as u16 + 1).to_le_bytes()[..], dictionary.as_bytes(), b"\n", data]
        .concat()
}

pub fn npy_dictionary(descr: &str, fortran: bool, shape: &[usize]) -> String {
    let sides: String = shape.iter().map(|side| format!("{side},")).collect();
    format!("{{'descr': '{descr}', 'fortran_order': {}, 'shape': ({sides}), }}", if fortran { "True" } else { "False" })
}

pub fn npy(array: &ArrayD<f32>) -> Vec<u8> {
    npy_with_header(
        &npy_dictionary("<f4", false, array.shape()),
        &array.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>(),
    )
}

/// A TIFF from another writer, with a page for each entry: its height, its width and its samples.
pub fn tiff(pages: &[(u32, u32, &[u16])], compression: tiff::encoder::Compression) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    let mut encoder = tiff::encoder::TiffEncoder::new(&mut bytes).unwrap().with_compression(compression);
    for &(height, width, samples) in pages {
        let mut page = encoder.new_image::<tiff::encoder::colortype::Gray16>(width, height).unwrap();
        page.rows_per_strip(height).unwrap();
        page.write_data(samples).unwrap();
    }
    bytes.into_inner()
}
