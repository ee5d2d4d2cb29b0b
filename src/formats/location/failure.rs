//! What a failed request means. `object_store`'s own messages quote the address and the server's answer, and either
//! may hold credentials, so they are not passed on.

use object_store::RetryError;

use super::server::Refusal;
use crate::error::{Error, err};

const CREDENTIALS: &str = "set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or AWS_SKIP_SIGNATURE=true for \
    a public bucket; AWS_ENDPOINT_URL names a server other than Amazon's";

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
}

fn last_try(error: &object_store::Error) -> Option<&RetryError> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// S3's own name for a failure, such as `NoSuchBucket`.
fn code(last_try: &RetryError) -> Option<&str> {
    let (code, _) = last_try.body()?.split_once("<Code>")?.1.split_once("</Code>")?;
    (code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphabetic())).then_some(code)
}

/// Whether the server said that it has no such object. `object_store` also counts a missing bucket and a 405.
pub(super) fn is_absent(error: &object_store::Error) -> bool {
    let says_so =
        |last: &RetryError| last.status().is_some_and(|status| status == 404) && code(last) != Some("NoSuchBucket");
    matches!(error, object_store::Error::NotFound { .. }) && last_try(error).is_some_and(says_so)
}

pub(super) fn explain(error: &object_store::Error, is_s3: bool) -> Error {
    if matches!(error, object_store::Error::NotSupported { .. }) && !is_s3 {
        return err!(Io, "the server cannot send a part of a file, which shards need; download the store first");
    }
    let Some((status, last)) = last_try(error).and_then(|last| Some((last.status()?, last))) else {
        let cause = causes(error).last().map(ToString::to_string).unwrap_or_default();
        let way_out = if is_s3 { format!("check the network, and {CREDENTIALS}") } else { "check the network".into() };
        return err!(Io, "the request failed ({cause}); {way_out}");
    };
    let way_out = match status.as_u16() {
        408 | 429 | 500.. => "it was tried several times, so try again later",
        404 => "check the address",
        _ if is_s3 => CREDENTIALS,
        _ => "check the address, and any password or token in it",
    };
    let code = code(last).map(|code| format!(" ({code})")).unwrap_or_default();
    let error = err!(Io, "the server answered {status}{code}; {way_out}");
    if matches!(status.as_u16(), 400 | 401 | 403 | 405) {
        error.with_source(Refusal { status: status.as_u16() })
    } else {
        error
    }
}
