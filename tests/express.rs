//! Busy connections that share a round of the express each get their own answers, whole and in order.

use std::fs;
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::Arc;

use rustls::ClientConfig;
use shortstop_harness::{Authority, Launch, Message, Node, Signal, Wire};

use crate::fleet::{BINARY, BUSY_AFTER, PARTITIONS, serve};
use crate::front_door::{connect, trusting, with_tls};

/// A proxy with one express thread, and one link.
struct Proxy {
    node: Node,
    trust: Arc<ClientConfig>,
    target: String,
    /// A traced process never shows as paused.
    is_traced: bool,
    _authority: Authority,
}

/// Numbers its requests, and each answer must repeat the number.
struct Client {
    wire: Wire,
    number: usize,
    unread: Range<usize>,
}

impl Proxy {
    fn start(launch: Launch, target_bytes: usize) -> Self {
        let authority = Authority::generate();
        let launch = launch.flag("--threads", 1).flag("--request-timeout", "60s");
        let node = with_tls(launch, &[&authority.issue(&["s.example"])]).start_fresh();
        let target = format!("https://example.com/{}", "a".repeat(target_bytes));
        node.alias("a", &target);
        Self { node, trust: trusting(&authority), target, is_traced: false, _authority: authority }
    }

    /// One in five speaks TLS.
    fn busy_clients(&self, numbers: Range<usize>) -> Vec<Client> {
        let wire = |number: usize| match number % 5 {
            1 => connect(&self.node, &self.trust, "s.example").unwrap().0,
            _ => Wire::connect(self.node.redirects()),
        };
        numbers.map(|number| self.promote(wire(number), number)).collect()
    }

    fn busy_client_and_socket(&self, number: usize) -> (Client, TcpStream) {
        let socket = TcpStream::connect(self.node.redirects()).unwrap();
        (self.promote(Wire::over(socket.try_clone().unwrap()), number), socket)
    }

    fn promote(&self, wire: Wire, number: usize) -> Client {
        let mut client = Client { wire, number, unread: 0..0 };
        for _ in 0..BUSY_AFTER {
            client.ask(1);
            client.check(&self.target);
        }
        client
    }

    /// Has `clients` ask, in the same round as whatever `meanwhile` does, and checks their answers.
    fn round(&self, clients: &mut [Client], depth: usize, meanwhile: impl FnOnce()) {
        if !self.is_traced {
            self.node.process.pause();
        }
        let (before, after) = clients.split_at_mut(clients.len() / 2);
        before.iter_mut().for_each(|client| client.ask(depth));
        meanwhile();
        after.iter_mut().for_each(|client| client.ask(depth));
        self.node.process.signal(Signal::CONT);
        clients.iter_mut().for_each(|client| client.check(&self.target));
    }
}

impl Client {
    /// It brings a request to 64 bytes, so that a full read ends between two and leaves no sign that more is waiting.
    fn query(&self, turn: usize) -> String {
        format!("{:013}-{turn:013}", self.number)
    }

    fn ask(&mut self, depth: usize) {
        let request = |turn| Message::request("GET", &format!("/a?{}", self.query(turn)), "s.example").to_bytes();
        let requests: Vec<u8> = (self.unread.end..self.unread.end + depth).flat_map(request).collect();
        assert!(self.wire.send(requests));
        self.unread.end += depth;
    }

    fn check(&mut self, target: &str) {
        for turn in self.unread.clone() {
            let answer = self.wire.read().unwrap_or_else(|| panic!("client {} lacks answer {turn}", self.number));
            assert_eq!(answer.destination(), Ok(format!("{target}?{}", self.query(turn))));
        }
        self.unread.start = self.unread.end;
    }
}

/// More clients than a round takes, and from a depth of three, more output than it holds.
fn serve_a_crowd(proxy: &Proxy) {
    let mut clients = proxy.busy_clients(0..70);
    for depth in [1, 3, 12, 1] {
        proxy.round(&mut clients, depth, || ());
    }
}

#[test]
fn clients_that_ask_at_once_each_get_their_own_answers_in_order() {
    serve_a_crowd(&Proxy::start(serve(), 2000));
}

#[test]
fn they_do_so_too_where_a_sandbox_bars_io_uring() {
    // The shell takes the role, `serve`, for the name of a script. The tracer forks away, so the child is the server.
    let launch = Launch::serve("/bin/sh").flag("--domain", "s.example").flag("--partitions", PARTITIONS);
    let script = "exec strace --daemonize --follow-forks --seccomp-bpf --output=/dev/null \
        --trace=io_uring_setup --inject=io_uring_setup:error=EPERM \"$BINARY\" serve \"$@\"";
    fs::write(launch.scratch("serve"), script).unwrap();
    let mut proxy = Proxy::start(launch.variable("BINARY", BINARY), 2000);
    proxy.is_traced = true;
    proxy.node.process.wait_for("it does without", |process| process.output().contains("no io_uring").then_some(()));
    serve_a_crowd(&proxy);
}

#[test]
fn a_client_that_stops_reading_loses_nothing_and_holds_up_nobody() {
    let proxy = Proxy::start(serve(), 8000);
    let (mut stalled, mut others) = (proxy.busy_clients(0..2), proxy.busy_clients(4..7));
    // Seven answers fit in one write, so each client stays in the express until its socket is full, at some megabytes.
    for _ in 0..150 {
        proxy.round(&mut others, 1, || stalled.iter_mut().for_each(|client| client.ask(7)));
    }
    stalled.iter_mut().for_each(|client| client.check(&proxy.target));
    proxy.round(&mut stalled, 1, || ());
}

#[test]
fn input_beyond_one_read_is_answered_though_no_more_follows() {
    let proxy = Proxy::start(serve(), 1);
    let (mut eager, mut others) = (proxy.busy_clients(0..2), proxy.busy_clients(4..7));
    proxy.round(&mut others, 1, || eager.iter_mut().for_each(|client| client.ask(500)));
    eager.iter_mut().for_each(|client| client.check(&proxy.target));
}

#[test]
fn clients_that_hang_up_in_a_round_leave_the_others_their_answers() {
    let proxy = Proxy::start(serve(), 1);
    let mut others = proxy.busy_clients(0..4);
    let (mut gone, silent) = (proxy.busy_clients(5..7), proxy.busy_clients(10..12));
    let (mut finished, finished_socket) = proxy.busy_client_and_socket(20);
    // Closing with an answer unread resets the connection.
    let (mut reset, reset_socket) = proxy.busy_client_and_socket(21);
    reset.ask(1);
    assert_eq!(reset_socket.peek(&mut [0]).unwrap(), 1);
    proxy.round(&mut others, 2, || {
        gone.iter_mut().chain([&mut reset, &mut finished]).for_each(|client| client.ask(2));
        finished_socket.shutdown(Shutdown::Write).unwrap();
        drop((gone, silent, reset, reset_socket));
    });
    finished.check(&proxy.target);
    // Well before it would be closed for idleness.
    assert_eq!(finished.wire.read(), None);
    // These take the seats that were left.
    others.extend(proxy.busy_clients(30..36));
    proxy.round(&mut others, 1, || ());
}
