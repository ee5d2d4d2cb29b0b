//! What is permanent: flags, JSON keys and the keys of the files of long runs.
//!
//! Each test compares one section of the snapshot. `STILLVOX_TEST_BLESS=1` renews them.

use std::{collections::BTreeSet, sync::Mutex};

use serde_json::Value;

use crate::{
    files::{Sandbox, package_root},
    support::noise,
};

#[track_caller]
fn pin(section: &str, found: BTreeSet<String>) {
    static FILE: Mutex<()> = Mutex::new(());
    let _only = FILE.lock();
    let path = package_root().join("tests/snapshots/command-line.txt");
    let (text, prefix) = (std::fs::read_to_string(&path).unwrap(), format!("{section}: "));
    let found: BTreeSet<String> = found.iter().map(|entry| format!("{prefix}{entry}")).collect();
    let (pinned, others): (BTreeSet<_>, BTreeSet<_>) =
        text.lines().map(String::from).partition(|line| line.starts_with(&prefix));
    if std::env::var("STILLVOX_TEST_BLESS").is_ok_and(|bless| bless == "1") {
        return std::fs::write(path, String::from_iter(others.union(&found).map(|line| format!("{line}\n")))).unwrap();
    }
    let [gone, new] = [pinned.difference(&found), found.difference(&pinned)].map(Vec::from_iter);
    assert!(pinned == found, "gone: {gone:#?}\nnew: {new:#?}\nif that is meant, set STILLVOX_TEST_BLESS=1");
}

fn paths(json: &Value, path: &str) -> Vec<String> {
    match json {
        // Each backend has limits of its own.
        Value::Object(keys) if !path.ends_with(".limits") => {
            keys.iter().flat_map(|(key, json)| paths(json, &format!("{path}.{key}"))).collect()
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().flat_map(|json| paths(json, &format!("{path}[]"))).collect()
        }
        _ => vec![path.into()],
    }
}

#[track_caller]
pub fn pin_keys(name: &str, json: &Value) {
    pin(&format!("{name} keys"), paths(json, "").into_iter().collect());
}

#[test]
fn every_flag_is_as_it_was_and_is_in_the_manual() {
    let (sandbox, manual) = (Sandbox::new(), include_str!("../../docs/command-line.md"));
    let help = sandbox.run("-h").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name));
    let names: BTreeSet<String> = names.map(String::from).collect();
    for name in &names {
        let help = sandbox.run(&format!("{name} -h")).stdout;
        // An entry is what comes before its description, whose later lines are indented further.
        let entries =
            help.lines().filter(|line| ["  <", "  [", "      --"].iter().any(|start| line.starts_with(start)));
        let entries: BTreeSet<String> = entries.map(|line| line.trim().split("  ").next().unwrap().into()).collect();
        for flag in entries.iter().filter_map(|entry| entry.split(' ').find(|word| word.starts_with("--"))) {
            assert!(
                [' ', '`'].iter().any(|end| manual.contains(&format!("{flag}{end}"))),
                "{flag} is not in the manual"
            );
        }
        pin(&format!("{name} takes"), entries);
    }
    pin("subcommand", names);
}

/// The slow subcommands are pinned by the tests that run them anyway.
#[test]
fn the_keys_of_the_quick_subcommands_are_as_they_were() {
    let sandbox = Sandbox::with_input(&noise(&[4, 5], 1));
    for line in [
        "denoise in.npy out.npy --weight 1",
        "plan --shape 4,5",
        "tune in.npy t.png --weight 1",
        "info in.npy",
        "batch in.npy --into all --suffix .tif --weight 1",
        "completions bash",
    ] {
        pin_keys(line.split(' ').next().unwrap(), &sandbox.json(line));
    }
    for line in ["info missing.npy --json", "info --json --unheard-of"] {
        pin_keys("failure", &serde_json::from_str(&sandbox.run(line).stdout).unwrap());
    }
    pin_keys("provenance", &sandbox.json("info all/in.tif")["provenance"]);
    pin_keys("parts", &sandbox.json("denoise in.npy out.zarr --weight 1 --part 0/1")["parts"]);
    for (name, file) in [("run.json", "run.json"), ("I.json", "0.json")] {
        pin_keys(name, &serde_json::from_slice(&sandbox.read(&format!("out.zarr/stillvox-parts/{file}"))).unwrap());
    }
}
