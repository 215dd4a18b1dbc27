//! Getting each request to the server that has its key, through redirections and broken connections.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::ServerError;
use tokio::runtime::Handle;
use tokio::time::{sleep_until, timeout_at};

use super::connection::{Connection, is_outage, refusal};
use super::copies::Copies;
use super::dial::Wanted;
use super::endpoint::{Address, Endpoint};
use super::heartbeat;
use super::link::Link;
use super::redial::Redial;
use super::request::Request;
use super::slots::{SlotMap, slot_of};
use super::wire::Pipeline;
use crate::base::config::Config;
use crate::base::os::lock::unpoisoned;
use crate::base::os::time;
use crate::engine::count;
use crate::{Error, RemoteFault, Result};

/// Tries of a request that follow each other without a pause: enough for a MOVED and an ASK.
const PROMPT_TRIES: u32 = 3;
/// The pause before each further one, while the nodes come to agree.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// The least time between two searches for the slot map.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Router {
    pub(super) copies: Arc<Copies>,
    pub(super) endpoint: Endpoint,
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    links_opened: AtomicU32,
    /// Whether the URL is known to name a single primary. After a failover, its name may lead to the
    /// demoted server for a while, which would refuse writes, and serve old values once it is cut off.
    needs_primary: AtomicBool,
    runtime: Handle,
    /// `None` for a single server.
    map: Mutex<Option<SlotMap>>,
    nodes: Mutex<HashMap<Address, Arc<Redial<Link>>>>,
    search: tokio::sync::Mutex<Search>,
}

#[derive(Default)]
struct Search {
    ended: Option<Instant>,
    /// Nodes are asked in turn, so that one that is cut off from the rest does not have the last word.
    turn: usize,
}

/// The progress of requests that travel together.
#[derive(Clone, Copy)]
struct Trip {
    deadline: Instant,
    tries: u32,
}

impl Router {
    pub(super) fn new(copies: Copies, endpoint: Endpoint, config: &Config, runtime: Handle) -> Self {
        Self {
            copies: Arc::new(copies),
            endpoint,
            timeout: Duration::from_millis(config.near_timeout_ms),
            lease: Duration::from_millis(config.near_max_staleness_ms),
            links_opened: AtomicU32::new(0),
            needs_primary: AtomicBool::new(false),
            runtime,
            map: Mutex::new(None),
            nodes: Mutex::default(),
            search: Default::default(),
        }
    }

    /// Finds out what is behind the URL, from the first of its nodes that answers.
    pub(super) async fn connect(self: &Arc<Self>) -> Result<()> {
        let (seeds, start) = (&self.endpoint.seeds, Instant::now());
        let mut result = Ok(());
        for (seed, turn) in seeds.iter().zip(1..) {
            result = self.connect_to(seed, start + self.timeout * turn / seeds.len() as u32).await;
            if !result.as_ref().is_err_and(is_outage) {
                break;
            }
        }
        result
    }

    async fn connect_to(self: &Arc<Self>, seed: &Address, deadline: Instant) -> Result<()> {
        let link = self.link(seed, deadline).await?;
        if link.is_cluster() {
            self.copies.trust.divide_into_slots();
            *unpoisoned(self.map.lock()) = Some(SlotMap::default());
            // The heartbeat's command, so that a missing permission shows now.
            link.reads.ask::<()>(&[b"CLUSTER", b"INFO"], deadline).await?;
            self.read_map(&link, deadline).await?;
        } else if self.endpoint.seeds.len() > 1 {
            return Err(RemoteFault::InvalidUrl
                .because(format_args!("several URLs were given, but {seed} is not in a cluster")));
        } else {
            self.needs_primary.store(!link.reads.greeting.is_replica(), Relaxed);
        }
        Ok(())
    }

    /// Sends one call's `requests` on their way, one pipeline for each server. Each gets its result by `deadline`.
    pub(super) fn dispatch(self: &Arc<Self>, requests: Vec<Request>, deadline: Instant) {
        self.send(requests, Trip { deadline, tries: 0 });
    }

    fn send(self: &Arc<Self>, requests: Vec<Request>, trip: Trip) {
        let start = |address, requests| drop(self.runtime.spawn(self.clone().deliver(address, requests, trip)));
        if requests.is_empty() {
            return;
        }
        if !self.is_cluster() {
            return start(self.endpoint.seeds[0].clone(), requests);
        }
        let mut groups = HashMap::<_, Vec<_>>::new();
        for request in requests {
            groups.entry(self.route(&request)).or_default().push(request);
        }
        groups.into_iter().for_each(|(address, requests)| start(address, requests));
    }

    fn is_cluster(&self) -> bool {
        unpoisoned(self.map.lock()).is_some()
    }

    fn route(&self, request: &Request) -> Address {
        request.importer.clone().unwrap_or_else(|| self.owner(&request.key))
    }

    fn owner(&self, key: &[u8]) -> Address {
        let map = unpoisoned(self.map.lock());
        // Any node will say what has become of a slot that has no known owner.
        let owner = map.as_ref().and_then(|map| map.primary(slot_of(key)).or(map.nodes.first()));
        owner.unwrap_or(&self.endpoint.seeds[0]).clone()
    }

    async fn deliver(self: Arc<Self>, address: Address, requests: Vec<Request>, trip: Trip) {
        let unfinished = match self.link(&address, trip.deadline).await {
            Ok(link) => match self.connection_for(&requests[0], &link, trip.deadline).await {
                Ok(connection) => self.exchange(&link, &connection, requests, trip.deadline).await,
                Err(error) if link.reads.is_open() => {
                    self.find_way_round(&address, requests, error, trip.deadline).await
                }
                // Nothing has been sent, and the next link may do better.
                Err(error) => requests.into_iter().map(|request| (request, error.clone())).collect(),
            },
            Err(error) => self.find_way_round(&address, requests, error, trip.deadline).await,
        };
        if unfinished.is_empty() {
            return;
        }
        let resume = Instant::now() + if trip.tries < PROMPT_TRIES { Duration::ZERO } else { RETRY_PAUSE };
        if resume >= trip.deadline {
            return unfinished.into_iter().for_each(|(request, error)| request.answer(Err(error)));
        }
        if trip.tries >= PROMPT_TRIES {
            sleep_until(resume.into()).await;
        }
        self.send(unfinished.into_iter().map(|(request, _)| request).collect(), Trip { tries: trip.tries + 1, ..trip });
    }

    /// A write travels alone, so its kind decides for all the requests of a trip.
    async fn connection_for(&self, request: &Request, link: &Link, deadline: Instant) -> Result<Arc<Connection>> {
        if !request.is_write() {
            return Ok(link.reads.clone());
        }
        let writer = link.writer(&self.endpoint, deadline).await?;
        if request.is_transaction() {
            writer.check_transactions(deadline).await?;
        }
        Ok(writer)
    }

    /// One round trip. Returns the requests that are worth another try, each with the error to give if time is up.
    async fn exchange(
        self: &Arc<Self>,
        link: &Link,
        connection: &Connection,
        requests: Vec<Request>,
        deadline: Instant,
    ) -> Vec<(Request, Error)> {
        let mut pipeline = Pipeline::default();
        if let Err(error) = requests.iter().try_for_each(|request| request.add_to(&mut pipeline)) {
            requests.into_iter().for_each(|request| request.answer(Err(error.clone())));
            return Vec::new();
        }
        count(&self.copies.counters.round_trips, 1);
        let sent_ms = time::boot_ms();
        match connection.send(pipeline, requests[0].caller.allowance.clone(), deadline).await {
            Ok(replies) => {
                let mut replies = replies.into_iter();
                let refused =
                    requests.into_iter().filter_map(|request| request.complete(&mut replies, link, sent_ms, self));
                let mut unfinished = Vec::new();
                for (request, error) in refused.collect::<Vec<_>>() {
                    unfinished.extend(match error.code() {
                        "READONLY" if !link.is_cluster() => self.follow_failover(link, request, &error, deadline).await,
                        _ => self.redirect(link, request, &error),
                    });
                }
                unfinished
            }
            Err(error) => {
                self.start_search(link.address());
                requests.into_iter().filter_map(|request| Some((request.lose(&error)?, error.clone()))).collect()
            }
        }
    }

    /// A single server has refused a write as READONLY. Returns the request if a new link could take it.
    async fn follow_failover(
        &self,
        link: &Link,
        request: Request,
        error: &ServerError,
        deadline: Instant,
    ) -> Option<(Request, Error)> {
        let error = refusal(link.address(), error);
        if Box::pin(link.ends_for_failover(&self.endpoint, deadline)).await {
            self.needs_primary.store(true, Relaxed);
            return Some((request, error));
        }
        request.answer(Err(error));
        None
    }

    /// Follows the server's directions, if its refusal has any.
    fn redirect(self: &Arc<Self>, link: &Link, mut request: Request, error: &ServerError) -> Option<(Request, Error)> {
        // The details are the slot, then `host:port`.
        let target = error.details().filter(|_| self.is_cluster()).and_then(|details| {
            let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
            Some(link.address().neighbour(host, port.parse().ok()?))
        });
        request.importer = None;
        match (error.code(), target) {
            ("ASK", Some(importer)) => request.importer = Some(importer),
            ("MOVED", Some(owner)) => {
                let slot = slot_of(&request.key);
                self.copies.condemn_slot(link.id, slot);
                if let Some(map) = &mut *unpoisoned(self.map.lock()) {
                    map.note_move(slot, owner);
                }
            }
            ("TRYAGAIN", _) => {}
            (code, _) => {
                if code == "CLUSTERDOWN" {
                    self.start_search(link.address());
                }
                request.answer(Err(refusal(link.address(), error)));
                return None;
            }
        }
        count(&self.copies.counters.redirects, 1);
        let cause = refusal(link.address(), error);
        Some((
            request,
            RemoteFault::Timeout.because(format_args!("the cluster did not settle within near-timeout: {cause}")),
        ))
    }

    /// `address` cannot be reached. Returns the requests whose slots another node has taken over, and fails the rest.
    async fn find_way_round(
        self: &Arc<Self>,
        address: &Address,
        requests: Vec<Request>,
        error: Error,
        deadline: Instant,
    ) -> Vec<(Request, Error)> {
        if let Some(search) = self.start_search(address) {
            let _ = timeout_at(deadline.into(), search).await;
        }
        let (stuck, moved): (Vec<_>, _) = requests.into_iter().partition(|request| self.route(request) == *address);
        stuck.into_iter().for_each(|request| request.answer(Err(error.clone())));
        moved.into_iter().map(|request| (request, error.clone())).collect()
    }

    /// Has the slot map read from some node other than `suspect`. The search outlives the request that caused it.
    fn start_search(self: &Arc<Self>, suspect: &Address) -> Option<tokio::task::JoinHandle<()>> {
        self.is_cluster().then(|| self.runtime.spawn(self.clone().search(suspect.clone())))
    }

    async fn search(self: Arc<Self>, suspect: Address) {
        let mut search = self.search.lock().await;
        if search.ended.is_some_and(|ended| ended.elapsed() < SEARCH_PAUSE) {
            return;
        }
        let mut others = self.endpoint.seeds.clone();
        others.extend(unpoisoned(self.map.lock()).iter().flat_map(|map| &map.nodes).cloned());
        others.retain(|address| *address != suspect);
        for _ in 0..others.len() {
            search.turn += 1;
            let deadline = Instant::now() + self.timeout;
            if let Ok(link) = self.link(&others[search.turn % others.len()], deadline).await
                && self.read_map(&link, deadline).await.is_ok()
            {
                break;
            }
        }
        search.ended = Some(Instant::now());
    }

    /// Adopts a node's view of the cluster, and drops its copies of the slots that it says are not its own.
    /// Returns whether it has any slot.
    pub(super) async fn read_map(&self, link: &Link, deadline: Instant) -> Result<bool> {
        let reply = link.reads.ask(&[b"CLUSTER", b"SLOTS"], deadline).await?;
        let map = SlotMap::parse(&reply, link.address()).ok_or_else(|| link.reads.nonsense("CLUSTER SLOTS"))?;
        self.copies.condemn(link.id, |slot| map.primary(slot) != Some(link.address()));
        let has_slots = map.has_primary(link.address());
        // A node that has been reset knows no other, and would leave nobody to ask.
        if !map.nodes.is_empty() {
            let is_known = |address: &Address| map.nodes.binary_search(address).is_ok();
            unpoisoned(self.nodes.lock()).retain(|address, node| is_known(address) || node.is_in_use());
            *unpoisoned(self.map.lock()) = Some(map);
        }
        Ok(has_slots)
    }

    async fn link(self: &Arc<Self>, address: &Address, deadline: Instant) -> Result<Arc<Link>> {
        let node = unpoisoned(self.nodes.lock()).entry(address.clone()).or_default().clone();
        let open = || async move {
            let (id, dialled_ms) = (self.links_opened.fetch_add(1, Relaxed), time::boot_ms());
            let wanted = if self.needs_primary.load(Relaxed) { Wanted::Primary } else { Wanted::AnyRole };
            let link = Arc::new(Link::open(id, address, wanted, &self.endpoint, &self.copies, deadline).await?);
            heartbeat::start(self, &link, dialled_ms);
            Ok(link)
        };
        node.get(address, deadline, open).await
    }

    /// The link to the server that has `key`, if one is open.
    pub(super) fn open_link_for(&self, key: &[u8]) -> Option<Arc<Link>> {
        let address = self.owner(key);
        unpoisoned(self.nodes.lock()).get(&address)?.current()
    }
}
