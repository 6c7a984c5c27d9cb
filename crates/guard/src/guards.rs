//! Keeps the running guards in step with the configuration.

use std::{collections::BTreeMap, io, mem, net::SocketAddr, sync::Arc};

use arc_swap::ArcSwap;
use hyper::service::service_fn;
use onceward_core::breaker::History;
use onceward_net::listener;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Guard, Settings};

#[derive(Debug, thiserror::Error)]
#[error("the guard {0} cannot listen on {1}: {2}; stop what is using it, or give the guard another `listen`")]
pub struct ListenError(Arc<str>, SocketAddr, io::Error);

#[derive(Default)]
pub struct Guards {
    running: BTreeMap<Arc<str>, Running>,
    listeners: JoinSet<()>,
}

struct Running {
    port: Port,
    guard: Arc<Guard>,
}

/// A socket outlives a reload that gives it to another guard, so that renaming one drops no call.
struct Port {
    asked: SocketAddr,
    bound: SocketAddr,
    serves: Arc<ArcSwap<Guard>>,
    _stop: DropGuard,
}

/// Everything that can fail is done, and nothing has changed yet.
pub struct Prepared(Vec<(Settings, Option<(TcpListener, SocketAddr)>)>);

impl Guards {
    pub fn handles(&self) -> BTreeMap<Arc<str>, Arc<Guard>> {
        self.running.iter().map(|(name, running)| (name.clone(), running.guard.clone())).collect()
    }

    pub fn addresses(&self) -> impl Iterator<Item = (&str, SocketAddr)> {
        self.running.iter().map(|(name, running)| (&**name, running.port.bound))
    }

    /// The configuration gives no two guards one address, except for port 0.
    fn holder(&self, wanted: &Settings) -> Option<Arc<str>> {
        let fits = |name: &str, port: &Port| {
            port.asked == wanted.listen && (wanted.listen.port() != 0 || name == &*wanted.name)
        };
        self.running.iter().find(|(name, running)| fits(name, &running.port)).map(|(name, _)| name.clone())
    }

    pub fn prepare(&self, all: Vec<Settings>) -> Result<Prepared, ListenError> {
        let prepared = all.into_iter().map(|settings| {
            let socket =
                self.holder(&settings).is_none().then(|| listener::bind(settings.listen)).transpose();
            socket
                .map_err(|error| ListenError(settings.name.clone(), settings.listen, error))
                .map(|socket| (settings, socket))
        });
        prepared.collect::<Result<_, _>>().map(Prepared)
    }

    /// A guard that stays keeps its breaker, its counts and its last good answers.
    pub fn apply(&mut self, Prepared(all): Prepared, breakers: &BTreeMap<String, History>) {
        let (guards, mut next) = (self.handles(), BTreeMap::new());
        for (settings, socket) in all {
            let (name, asked, holder) = (settings.name.clone(), settings.listen, self.holder(&settings));
            let guard = match guards.get(&name) {
                Some(guard) => guard.clone().reconfigured(settings),
                None => Arc::new(Guard::new(settings, breakers.get(&*name).cloned().unwrap_or_default())),
            };
            let kept = holder.and_then(|holder| self.running.remove(&holder)).map(|running| running.port);
            if let Some(port) = kept.or_else(|| socket.map(|socket| self.listen(asked, socket, &guard))) {
                port.serves.store(guard.clone());
                next.insert(name, Running { port, guard });
            }
        }
        self.running = next;
        while self.listeners.try_join_next().is_some() {}
    }

    fn listen(
        &mut self,
        asked: SocketAddr,
        (socket, bound): (TcpListener, SocketAddr),
        guard: &Arc<Guard>,
    ) -> Port {
        let (serves, stop) = (Arc::new(ArcSwap::new(guard.clone())), CancellationToken::new());
        let current = serves.clone();
        let service = service_fn(move |request| current.load_full().answer(request));
        self.listeners.spawn(listener::serve(socket, service, stop.clone()));
        Port { asked, bound, serves, _stop: stop.drop_guard() }
    }

    /// Returns when the calls under way are answered.
    pub async fn drain(&mut self) {
        self.running.clear();
        mem::take(&mut self.listeners).join_all().await;
    }
}
