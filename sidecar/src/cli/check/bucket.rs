//! Probes the rights that Transom needs in the bucket of `[storage]`.

use super::Notes;
use crate::archive::Bucket;

/// How an error's text shows its cause, and the cure.
const FIXES: [(&str, &str); 7] = [
    ("NoSuchBucket", "create the bucket, or correct `url`"),
    ("InvalidAccessKeyId", "correct `access_key_id`, or AWS_ACCESS_KEY_ID"),
    ("SignatureDoesNotMatch", "correct `secret_access_key`, or AWS_SECRET_ACCESS_KEY"),
    ("Token", "renew AWS_SESSION_TOKEN"),
    ("AuthorizationHeaderMalformed", "correct `region`"),
    ("redirect", "correct `region`"),
    ("AccessDenied", "let the key list, get, put and delete under the prefix"),
];

pub(super) async fn probe(bucket: &Bucket, notes: &mut Notes) {
    let Err(cause) = bucket.probe().await else {
        return notes.ok("bucket", "an object was written, listed, read and removed");
    };
    let cause = format!("{cause:#}");
    let fix = FIXES.iter().find(|(sign, _)| cause.contains(sign)).map(|(_, fix)| *fix);
    let usual = "check that the server runs, and `endpoint` and `region`";
    notes.warn("bucket", format_args!("no panes will outlast a restart: {cause}"), fix.unwrap_or(usual));
}
