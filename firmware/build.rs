//! Picks the board's memory map, and any model to build in.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let features = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let maps: Vec<_> =
        features.split(',').map(|name| PathBuf::from(format!("memory/{name}.x"))).filter(|map| map.exists()).collect();
    let [map] = &maps[..] else { panic!("turn on the feature of exactly one board in memory/") };
    fs::copy(map, out.join("memory.x")).unwrap();

    let image = env::var("WEIGHTSPILL_IMAGE").ok();
    let bytes = image.as_ref().map_or(Vec::new(), |path| fs::read(path).expect("WEIGHTSPILL_IMAGE names a file"));
    fs::write(out.join("image.bin"), bytes).unwrap();

    image.iter().for_each(|path| println!("cargo:rerun-if-changed={path}"));
    println!("cargo:rerun-if-changed=memory\ncargo:rerun-if-env-changed=WEIGHTSPILL_IMAGE");
    println!(
        "cargo:rustc-link-search={}\ncargo:rustc-link-arg=-Tlink.x\ncargo:rustc-link-arg=-Tdefmt.x",
        out.display()
    );
}
