//! Talks to S3 and to web servers through `object_store`, which signs the requests and retries them.

use std::{ops::Range, sync::Arc, time::Duration};

use base64::Engine;
use futures_util::{StreamExt, TryStreamExt, future::ready};
use object_store::{
    ClientConfigKey, ClientOptions, GetOptions, HeaderMap, HeaderValue, ObjectStore, ObjectStoreExt, PutMode,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    http::HttpBuilder,
    path::Path,
};
use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use url::Url;

use super::{
    failure::{explain, is_absent},
    server::{Listed, Server},
};
use crate::{
    backend::default_threads,
    error::{Result, ensure, err},
};

/// A request fails when the server is silent for this long. It has no limit as a whole, since many of them may share a
/// slow line.
const PATIENCE: Duration = Duration::from_secs(60);
/// They only move and decrypt bytes.
const MOST_NETWORK_THREADS: usize = 4;

enum Root {
    Bucket(String),
    /// With the user, the password and the query that were given.
    Site(Url),
}

struct Client {
    store: Arc<dyn ObjectStore>,
    root: Root,
    /// Its own, so that it works the same inside a caller's runtime and in a forked child. `None` once it is dropped.
    runtime: Option<Runtime>,
}

/// The server of an address, and the key that the address names. It sends no request.
pub(super) fn connect(scheme: &str, rest: &str) -> Result<(Arc<dyn Server>, String)> {
    let (store, root, key) = if scheme == "s3" { bucket(rest)? } else { site(&format!("{scheme}://{rest}"))? };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(default_threads().min(MOST_NETWORK_THREADS))
        .thread_name("stillvox-network")
        .enable_all()
        .build()?;
    Ok((Arc::new(Client { store, root, runtime: Some(runtime) }), path(&key)?.into()))
}

fn bucket(rest: &str) -> Result<(Arc<dyn ObjectStore>, Root, String)> {
    let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
    ensure!(
        !name.contains([':', '@']) && !rest.contains(['?', '#']),
        InvalidArgument,
        "an s3:// address holds only a bucket and a key, with no ? or #; give credentials in AWS_ACCESS_KEY_ID and \
         AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL"
    );
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    ensure!(is_name, InvalidArgument, "it names no bucket; write it as s3://BUCKET/PATH");
    // Only an endpoint that the user names can be plain HTTP.
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_allow_http(true);
    for (variable, setting, seconds) in [
        ("AWS_TIMEOUT", ClientConfigKey::Timeout, 24 * 3600),
        ("AWS_READ_TIMEOUT", ClientConfigKey::ReadTimeout, PATIENCE.as_secs()),
    ] {
        if std::env::var_os(variable).is_none() {
            builder = builder.with_config(AmazonS3ConfigKey::Client(setting), format!("{seconds}s"));
        }
    }
    check_environment(&builder)?;
    let store = builder.build().map_err(|error| explain(&error, true))?;
    Ok((Arc::new(store), Root::Bucket(name.into()), key.into()))
}

/// Refuses the values that `object_store` would panic on as it signs a request.
fn check_environment(builder: &AmazonS3Builder) -> Result<()> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint, Token};
    for (setting, variable) in
        [(AccessKeyId, "AWS_ACCESS_KEY_ID"), (Token, "AWS_SESSION_TOKEN"), (Region, "AWS_REGION")]
    {
        let is_word = builder.get_config_value(&setting).is_none_or(|text| text.bytes().all(|b| b.is_ascii_graphic()));
        ensure!(is_word, InvalidArgument, "{variable} holds a space, a line break or a letter that is not ASCII");
    }
    for endpoint in [Endpoint, S3Endpoint].iter().filter_map(|setting| builder.get_config_value(setting)) {
        let is_plain = |url: Url| url.scheme().starts_with("http") && url.username().is_empty();
        ensure!(
            endpoint.bytes().all(|byte| byte.is_ascii_graphic()) && Url::parse(&endpoint).is_ok_and(is_plain),
            InvalidArgument,
            "AWS_ENDPOINT_URL must be an address such as https://s3.example.org, with no user or password"
        );
    }
    Ok(())
}

fn site(address: &str) -> Result<(Arc<dyn ObjectStore>, Root, String)> {
    let mut url = Url::parse(address).map_err(|cause| err!(InvalidArgument, "it is no valid address: {cause}"))?;
    let key = percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
    url.set_path("");
    url.set_fragment(None);
    let mut headers = HeaderMap::new();
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = base64::engine::general_purpose::STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        let mut value = HeaderValue::from_str(&format!("Basic {login}")).map_err(std::io::Error::other)?;
        value.set_sensitive(true);
        headers.insert("authorization", value);
    }
    let mut plain = url.clone();
    let _ = (plain.set_username(""), plain.set_password(None));
    let options = ClientOptions::new()
        .with_allow_http(url.scheme() == "http")
        .with_timeout_disabled()
        .with_read_timeout(PATIENCE)
        .with_default_headers(headers);
    let store = HttpBuilder::new().with_url(plain).with_client_options(options).build();
    Ok((Arc::new(store.map_err(|error| explain(&error, false))?), Root::Site(url), key))
}

fn path(key: &str) -> Result<Path> {
    Path::parse(key)
        .map_err(|_| err!(InvalidArgument, "a path on a server cannot hold `.`, `..`, `//` or control characters"))
}

impl Client {
    /// Runs a request about `key` on the client's threads, and waits for it.
    fn wait<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        key: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T> {
        let runtime = self.runtime.as_ref().ok_or_else(|| err!(Io, "the connection is closed"))?;
        let answer = pollster::block_on(runtime.spawn(request(self.store.clone(), path(key)?)));
        let answer = answer.map_err(|_| err!(Io, "the request could not be made; check the address"))?;
        answer.map_err(|error| explain(&error, self.can_list()))
    }
}

fn unless_absent<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    answer.map(Some).or_else(|error| if is_absent(&error) { Ok(None) } else { Err(error) })
}

impl Server for Client {
    fn address(&self, key: &str) -> String {
        match &self.root {
            Root::Bucket(name) => format!("s3://{name}/{key}"),
            Root::Site(url) => {
                let mut url = url.clone();
                if let Ok(mut segments) = url.path_segments_mut() {
                    segments.extend(key.split('/'));
                }
                url.into()
            }
        }
    }

    fn get(&self, key: &str, range: Option<Range<u64>>, most: usize) -> Result<Option<Vec<u8>>> {
        let options = GetOptions::new().with_range(range);
        let found = self.wait(key, |store, path| async move { unless_absent(store.get_opts(&path, options).await) })?;
        let Some(found) = found else { return Ok(None) };
        let len = found.range.end - found.range.start;
        ensure!(len <= most as u64, InvalidData, "it is damaged: {len} bytes are too many");
        let bytes = self.wait(key, |_, _| found.bytes())?;
        ensure!(bytes.len() as u64 == len, Io, "the server sent {} bytes, and had promised {len}", bytes.len());
        Ok(Some(bytes.into()))
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.wait(key, |store, path| async move { unless_absent(store.head(&path).await.map(|found| found.size)) })
    }

    fn put(&self, key: &str, bytes: Vec<u8>, replaces: bool) -> Result<()> {
        let mode = if replaces { PutMode::Overwrite } else { PutMode::Create };
        self.wait(key, |store, path| async move {
            match store.put_opts(&path, bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) if !replaces => Ok(()),
                answer => answer.map(drop),
            }
        })
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.wait(key, |store, path| async move { unless_absent(store.delete(&path).await).map(drop) })
    }

    fn can_list(&self) -> bool {
        matches!(self.root, Root::Bucket(_))
    }

    fn names(&self, key: &str) -> Result<Vec<String>> {
        let found = self.wait(key, |store, path| async move { store.list_with_delimiter(Some(&path)).await })?;
        let paths = found.common_prefixes.iter().chain(found.objects.iter().map(|object| &object.location));
        // Some programs mark a folder with an empty object of the folder's own name.
        Ok(paths.filter(|path| path.as_ref() != key).filter_map(|path| path.filename().map(String::from)).collect())
    }

    fn list(&self, key: &str, visit: &mut dyn FnMut(Listed)) -> Result<()> {
        let mut pages = self.store.list(Some(&path(key)?)).try_chunks(1000).map_err(|stopped| stopped.1);
        loop {
            let (page, rest) = self.wait(key, |_, _| async move { Ok((pages.try_next().await?, pages)) })?;
            let Some(page) = page else { return Ok(()) };
            for object in page {
                let version = object.e_tag.unwrap_or_else(|| object.last_modified.to_string());
                visit(Listed { key: object.location.into(), bytes: object.size, version });
            }
            pages = rest;
        }
    }

    fn delete_under(&self, key: &str, spared: &str) -> Result<()> {
        let spared = path(spared)?;
        self.wait(key, |store, path| async move {
            let all = store.list(Some(&path)).map_ok(|object| object.location);
            let doomed = all.try_filter(move |path| ready(*path != spared));
            store.delete_stream(doomed.boxed()).try_for_each(|_| ready(Ok(()))).await
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // A plain drop would panic within a caller's own runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
