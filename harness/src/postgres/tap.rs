//! A balancer in front of PostgreSQL servers, which can tamper with what they send.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;

use super::Address;

/// Gets a whole message of the store's, and returns the bytes to pass on, or nothing to cut the connection.
type Tamper = Arc<dyn Fn(Vec<u8>) -> Option<Vec<u8>> + Send + Sync>;

struct State {
    /// The first gets the next connection, and goes to the back.
    servers: Mutex<Vec<Address>>,
    tamper: Mutex<Tamper>,
    is_stopped: AtomicBool,
}

/// It passes no TLS.
pub struct Tap {
    pub address: Address,
    state: Arc<State>,
}

impl Tap {
    pub fn start(servers: &[Address]) -> Result<Tap> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let tamper = Mutex::<Tamper>::new(Arc::new(Some));
        let state = Arc::new(State { servers: servers.to_vec().into(), tamper, is_stopped: false.into() });
        let tap = Tap { address: Address(listener.local_addr()?), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.is_stopped.load(Ordering::Relaxed)) {
                let (state, mut servers) = (state.clone(), state.servers.lock().unwrap());
                let server = servers[0];
                servers.rotate_left(1);
                thread::spawn(move || {
                    let _ = relay(&client, server, &state);
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        Ok(tap)
    }

    /// For Transom, as the superuser.
    pub fn url(&self) -> String {
        self.address.url("postgres") + "?sslmode=disable"
    }

    /// New connections go to these in turn. Those that are open stay.
    pub fn lead_to(&self, servers: &[Address]) {
        *self.state.servers.lock().unwrap() = servers.into();
    }

    /// Applies to the first message that holds `pattern`. The flag is set as soon as that has come.
    pub fn tamper_once(
        &self,
        pattern: &[u8],
        tamper: impl Fn(Vec<u8>) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Arc<AtomicBool> {
        let (pattern, has_come) = (pattern.to_vec(), Arc::new(AtomicBool::new(false)));
        let flag = has_come.clone();
        *self.state.tamper.lock().unwrap() = Arc::new(move |message| {
            let matches = message.windows(pattern.len()).any(|window| window == pattern);
            if matches && !flag.swap(true, Ordering::Relaxed) { tamper(message) } else { Some(message) }
        });
        has_come
    }
}

fn relay(mut client: &TcpStream, server: Address, state: &State) -> io::Result<()> {
    let server = TcpStream::connect(server.0)?;
    [client, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
    let mut server = BufReader::new(server);
    loop {
        let mut message = vec![0; 5];
        server.read_exact(&mut message)?;
        message.resize(1 + u32::from_be_bytes([1, 2, 3, 4].map(|place| message[place])) as usize, 0);
        server.read_exact(&mut message[5..])?;
        let tamper = state.tamper.lock().unwrap().clone();
        client.write_all(&tamper(message).ok_or(io::ErrorKind::ConnectionAborted)?)?;
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, Ordering::Relaxed);
        // Wakes the listener.
        let _ = TcpStream::connect(self.address.0);
    }
}
