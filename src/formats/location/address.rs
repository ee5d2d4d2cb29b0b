//! Names such as `s3://bucket/scan.zarr`, which come in place of paths.

use std::path::Path;

/// What comes before and after `://`, if this is an address.
pub(super) fn split(name: &Path) -> Option<(String, &str)> {
    let (scheme, rest) = name.to_str()?.trim_start().split_once(":/")?;
    // Python's `pathlib` drops one of the slashes.
    let is_known = ["s3", "http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme));
    let rest = rest.strip_prefix('/').or(is_known.then_some(rest))?;
    // One letter is a drive on Windows.
    let is_scheme = scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
    is_scheme.then(|| (scheme.to_ascii_lowercase(), rest))
}

pub(crate) fn is_address(name: &Path) -> bool {
    split(name).is_some()
}

/// A path as it is, and an address without its user, password and query. Every message and record that names an
/// input takes the name from here.
pub(crate) fn shown(name: &Path) -> String {
    let Some((scheme, mut rest)) = split(name) else { return name.display().to_string() };
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // What looks like a port but is no number is the start of a password, which has a `/` in it that was not escaped.
    let has_false_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let login = if has_false_port && !host.contains(['@', '[']) { rest } else { host };
    if let Some(end) = login.rfind('@') {
        rest = &rest[end + 1..];
    }
    format!("{scheme}://{}", rest.split(['?', '#']).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_its_secrets_and_a_path_as_it_is() {
        for (name, expected) in [
            ("https://me:secret@host:80/a@b.zarr?token=secret#x", "https://host:80/a@b.zarr"),
            (" https:/me:secret@host/a.zarr?token=secret", "https://host/a.zarr"),
            ("HTTP://me:sec@ret@[::1]:80/a.zarr", "http://[::1]:80/a.zarr"),
            ("http://[::1]/a@b.zarr", "http://[::1]/a@b.zarr"),
            ("s3://KEY:sec/r?et@bucket/a.zarr", "s3://bucket/a.zarr"),
            ("scans/why?/me@home://a.zarr", "scans/why?/me@home://a.zarr"),
            ("C://scans/a#1.zarr", "C://scans/a#1.zarr"),
        ] {
            assert_eq!(shown(Path::new(name)), expected);
        }
    }
}
