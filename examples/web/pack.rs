//! Builds the page's module into `pkg/`, with the version of wasm-bindgen that it was compiled for.
//! The one argument, if any, is a cargo profile.

use std::{env, error::Error, path::Path, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    let profile = env::args().nth(1).unwrap_or("release".into());
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let build = ["build", "--lib", "--target", "wasm32-unknown-unknown", "--profile", &profile];
    if !Command::new(env!("CARGO")).args(build).current_dir(here).status()?.success() {
        return Err(
            "the module did not build; is the target there (`rustup target add wasm32-unknown-unknown`)?".into()
        );
    }
    // This program is <target>/<profile>/examples/pack.
    let module = env::current_exe()?.ancestors().nth(3).ok_or("run this through cargo")?.join("wasm32-unknown-unknown");
    let module = module.join(if profile == "dev" { "debug" } else { &profile }).join("stillvox_web.wasm");
    wasm_bindgen_cli_support::Bindgen::new()
        .input_path(module)
        .web(true)?
        .omit_default_module_path(false)
        .generate(here.join("pkg"))?;
    println!("now serve {}", here.display());
    Ok(())
}
