//! Where objects lie: a private folder, or a prefix in an S3 bucket. Every request to it has a time limit.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, GetResult, ObjectStore, ObjectStoreExt, PutPayload, RetryConfig};
use serde::Deserialize;
use url::Url;

use super::Storage;
use super::ledger::Entry;
use super::name::Name;

/// A request may take this long, and a second more for each so many bytes.
const PATIENCE: (Duration, u64) = (Duration::from_secs(5), 2 << 20);
/// For listing or removing many objects.
const LONG_PATIENCE: Duration = Duration::from_secs(300);
/// A half-written file of this age has lost its writer.
const ABANDONED: Duration = Duration::from_secs(600);
/// What writes leave free on the disk, which the store may share.
const SPARE_DISK_BYTES: u64 = 256 << 20;

/// `s3://bucket`, perhaps with a prefix.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct BucketUrl {
    bucket: String,
    prefix: object_store::path::Path,
}

impl TryFrom<String> for BucketUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = |url: Url| {
            let prefix = object_store::path::Path::from_url_path(url.path()).ok()?;
            let bucket = url.host_str().filter(|&host| host == url.authority())?.into();
            (url.scheme() == "s3" && url.query().or(url.fragment()).is_none()).then_some(Self { bucket, prefix })
        };
        Url::parse(text.trim()).ok().and_then(read).ok_or("expected s3://BUCKET or s3://BUCKET/PREFIX")
    }
}

pub struct Place {
    objects: Box<dyn ObjectStore>,
    folder: Option<PathBuf>,
}

fn path(name: &Name) -> object_store::path::Path {
    name.to_string().into()
}

async fn within<T>(patience: Duration, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    tokio::time::timeout(patience, request).await.with_context(|| format!("no reply in {patience:?}"))?.map_err(brief)
}

/// The library quotes a server's whole reply, which may repeat the session token after its code and message.
fn brief(error: object_store::Error) -> anyhow::Error {
    let text = error.to_string();
    let element = |name: &str| text.split_once(&format!("<{name}>"))?.1.split('<').next();
    let parts = [text.split('<').next(), element("Code"), element("Message")];
    anyhow::Error::msg(Vec::from_iter(parts.into_iter().flatten().map(|it| it.trim_end_matches([':', ' ']))).join(": "))
}

fn patience_for(bytes: u64) -> Duration {
    PATIENCE.0 + Duration::from_secs(bytes / PATIENCE.1)
}

fn unless_missing<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    if let Err(object_store::Error::NotFound { .. }) = outcome { Ok(None) } else { outcome.map(Some) }
}

impl Place {
    pub fn folder(folder: &Path) -> io::Result<Self> {
        // The library takes no mode for the files that it makes.
        rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
        fs::create_dir_all(folder)?;
        if fs::metadata(folder)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))?;
        }
        let objects = LocalFileSystem::new_with_prefix(folder)?.with_automatic_cleanup(true);
        Ok(Self { objects: Box::new(objects), folder: Some(folder.into()) })
    }

    pub fn bucket(url: &BucketUrl, settings: &Storage) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (id, secret, token) = match (&settings.access_key_id, &settings.secret_access_key) {
            (None, None) => {
                (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"), variable("AWS_SESSION_TOKEN"))
            }
            (id, secret) => (id.clone(), secret.as_ref().map(|secret| secret.reveal().into()), None),
        };
        // Without both, the library would ask the machine's metadata service for a role.
        let (Some(id), Some(secret)) = (id, secret) else {
            bail!(
                "[storage]: expected `access_key_id` and `secret_access_key`, or AWS_ACCESS_KEY_ID and \
                 AWS_SECRET_ACCESS_KEY"
            );
        };
        let region = settings.region.clone().or_else(|| variable("AWS_REGION")).unwrap_or("us-east-1".into());
        // These go into a header, where the library panics on any other character.
        let is_printable = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            [&id, &region].into_iter().chain(&token).all(is_printable),
            "[storage]: expected an access key id, a session token and a region in ASCII, without spaces"
        );
        let is_plain = settings.endpoint.as_ref().is_some_and(|endpoint| endpoint.scheme() == "http");
        let client = ClientOptions::new().with_allow_http(is_plain).with_no_system_certificates(is_plain);
        let mut builder = AmazonS3Builder::new()
            .with_client_options(client.with_timeout_disabled())
            .with_retry(RetryConfig { max_retries: 1, ..Default::default() })
            .with_bucket_name(&url.bucket)
            .with_region(region)
            .with_access_key_id(id)
            .with_secret_access_key(secret);
        if let Some(token) = token {
            builder = builder.with_token(token);
        }
        if let Some(endpoint) = &settings.endpoint {
            builder = builder.with_endpoint(endpoint.as_str());
        }
        let objects = PrefixStore::new(builder.build().context("[storage]")?, url.prefix.clone());
        Ok(Self { objects: Box::new(objects), folder: None })
    }

    /// An object's size, and the means to read it.
    pub async fn find(&self, name: &Name) -> Result<Option<GetResult>> {
        within(PATIENCE.0, async { unless_missing(self.objects.get(&path(name)).await) }).await
    }

    pub async fn read(found: GetResult) -> Result<Bytes> {
        within(patience_for(found.meta.size), found.bytes()).await
    }

    /// The object appears whole or not at all. After a power cut it may be damaged, which its checksum then shows.
    pub async fn write(&self, name: &Name, content: PutPayload) -> Result<()> {
        let bytes = content.content_length() as u64;
        if let Some(folder) = &self.folder {
            let disk = rustix::fs::statvfs(folder).with_context(|| format!("{} is gone", folder.display()))?;
            ensure!(disk.f_bavail.saturating_mul(disk.f_frsize) > bytes + SPARE_DISK_BYTES, "the disk is nearly full");
        }
        within(patience_for(bytes), self.objects.put(&path(name), content)).await.map(drop)
    }

    pub async fn list(&self, shelf: Option<&str>) -> Result<Vec<(Name, Entry)>> {
        let own = self.objects.list(shelf.map(Into::into).as_ref()).try_filter_map(async |meta| {
            let entry = Entry { bytes: meta.size, written: meta.last_modified.into() };
            Ok(Name::parse(meta.location.as_ref()).map(|name| (name, entry)))
        });
        within(if shelf.is_some() { PATIENCE.0 } else { LONG_PATIENCE }, own.try_collect()).await
    }

    pub async fn remove(&self, names: &[Name]) -> Result<()> {
        let paths = stream::iter(Vec::from_iter(names.iter().map(|name| Ok(path(name))))).boxed();
        let removed = self.objects.delete_stream(paths).map(|outcome| unless_missing(outcome).map(drop));
        within(LONG_PATIENCE, removed.try_collect()).await
    }

    /// Removes what killed processes were writing. The library names such a file `NAME#1`, and hides it from lists.
    pub async fn remove_drafts(&self) {
        let Some(root) = self.folder.clone() else { return };
        let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_old = |time: SystemTime| time.elapsed().is_ok_and(|age| age > ABANDONED);
        let _ = tokio::task::spawn_blocking(move || {
            for file in inside(&root).flat_map(|shelf| inside(&shelf.path())).map(|entry| entry.path()) {
                let draft = file.strip_prefix(&root).ok().and_then(|path| path.to_str()?.split_once('#'));
                if draft.is_some_and(|(name, _)| Name::parse(name).is_some())
                    && fs::metadata(&file).and_then(|meta| meta.modified()).is_ok_and(is_old)
                {
                    let _ = fs::remove_file(file);
                }
            }
        })
        .await;
    }
}
