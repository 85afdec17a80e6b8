//! A blocking HTTP client for a store or for Transom. It follows no redirect and decodes no body.

use std::io::read_to_string;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use flate2::read::GzDecoder;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Certificate, ClientBuilder, Identity, RequestBuilder};
use tokio::runtime::Runtime;

use crate::{Answer, Ask, mins};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("threads can be started"));

/// Runs a future on the harness's runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Sends a request and reads the whole reply.
pub fn send(request: RequestBuilder) -> Result<Reply> {
    block_on(async {
        let started = Instant::now();
        let mut response = request.send().await?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let body = response.bytes().await?;
        Ok(Reply { status, headers, body, elapsed: started.elapsed() })
    })
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
}

impl Client {
    /// A client for the plain HTTP server at `url`, which may end in a path prefix.
    pub fn new(url: impl Into<String>) -> Result<Client> {
        Ok(Client { http: builder().tls_certs_only([]).build()?, url: url.into() })
    }

    /// A client that trusts only the authority `ca`, and presents the certificate and key in `identity`. Both are PEM.
    pub fn with_tls(url: impl Into<String>, ca: &str, identity: &str) -> Result<Client> {
        let builder = builder().tls_certs_only([Certificate::from_pem(ca.as_bytes())?]);
        Ok(Client { http: builder.identity(Identity::from_pem(identity.as_bytes())?).build()?, url: url.into() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// A request to finish and [`send`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        send(self.request(Method::GET, path))
    }

    pub fn ask(&self, ask: &Ask) -> Result<Reply> {
        let mut request = if ask.in_url {
            self.request(Method::GET, &format!("{}?{}", ask.path(), ask.form()))
        } else {
            let request = self.request(Method::POST, ask.path());
            request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(ask.form())
        };
        for (name, value) in &ask.headers {
            request = request.header(name, value);
        }
        if let Some((user, password)) = &ask.credentials {
            request = request.basic_auth(user, Some(password));
        }
        send(request).with_context(|| format!("no reply from {} to {ask}", self.url))
    }

    /// Passes on a request that a [`Mock`](crate::Mock) received, as a gateway would.
    pub fn relay(&self, request: http::Request<Bytes>) -> Result<http::Response<reqwest::Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        let request = self.request(head.method, &head.uri.to_string()).headers(head.headers).body(body);
        Ok(block_on(async { request.send().await })?.into())
    }

    /// The sum of the series named `name` on `/metrics` whose labels include the text `labels`.
    pub fn metric(&self, name: &str, labels: &str) -> Result<f64> {
        let page = self.get("/metrics")?.ok()?.text();
        let mut sum = 0.0;
        for (series, value) in page.lines().filter_map(|line| line.rsplit_once(' ')) {
            if series.split('{').next() == Some(name) && series.contains(labels) {
                sum += value.parse::<f64>()?;
            }
        }
        Ok(sum)
    }
}

fn builder() -> ClientBuilder {
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(mins(10))
}

/// The values of `X-Transom-Route`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Panes,
    Steps,
    Upstream,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// From sending the request to the last byte of the body.
    pub elapsed: Duration,
}

impl Reply {
    /// Fails unless the status is a success.
    pub fn ok(self) -> Result<Reply> {
        ensure!(self.status.is_success(), "status {}: {:.500}", self.status, self.text());
        Ok(self)
    }

    /// Unpacks the body if it came with gzip.
    pub fn inflated(self) -> Result<Reply> {
        if self.header("content-encoding") != Some("gzip") {
            return Ok(self);
        }
        Ok(Reply { body: read_to_string(GzDecoder::new(&self.body[..]))?.into(), ..self })
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn answer(&self) -> Result<Answer> {
        Answer::parse(&self.body)
            .with_context(|| format!("status {} with no answer: {:.500}", self.status, self.text()))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn route(&self) -> Option<Route> {
        match self.header("x-transom-route")? {
            "panes" => Some(Route::Panes),
            "steps" => Some(Route::Steps),
            "upstream" => Some(Route::Upstream),
            _ => None,
        }
    }

    pub fn reason(&self) -> Option<&str> {
        self.header("x-transom-reason")
    }

    pub fn accuracy(&self) -> Option<&str> {
        self.header("x-transom-accuracy")
    }

    /// Fails unless the reply came by `route`.
    pub fn by(self, route: Route) -> Result<Reply> {
        let (actual, reason) = (self.header("x-transom-route").unwrap_or("missing"), self.reason().unwrap_or("none"));
        ensure!(self.route() == Some(route), "expected route {route:?}, got {actual} (reason: {reason})");
        Ok(self)
    }

    /// Fails unless the request was forwarded for `reason`.
    pub fn because(self, reason: &str) -> Result<Reply> {
        ensure!(
            self.reason() == Some(reason),
            "expected reason {reason}, got {:?} by {:?}",
            self.reason(),
            self.route()
        );
        self.by(Route::Upstream)
    }
}
