//! The one thread that does all of a near cache's networking.

use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use super::copies::Copies;
use super::endpoint::Endpoint;
use super::hot;
use super::router::Router;
use crate::base::config::Config;
use crate::base::os;
use crate::{Error, Result};

const NO_THREAD: Error = Error::AllocationFailed("the near cache's thread");

/// Stops the thread, and so closes the connections, when dropped.
pub(super) struct Driver {
    pub(super) router: Arc<Router>,
    /// `None` only while dropping. The thread runs until the sender goes.
    thread: Option<(oneshot::Sender<()>, os::thread::Thread)>,
}

impl Driver {
    /// Returns once a server has accepted the connection.
    pub(super) fn start(copies: Copies, endpoint: Endpoint, config: &Config) -> Result<Self> {
        let (config, (report, started), (stop, stopped)) = (config.clone(), mpsc::channel(), oneshot::channel());
        // The runtime lives and dies on that thread, so the caller may itself be within one.
        let run = move || {
            // Its only other threads resolve names. They inherit this one's blocked signals.
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let Ok(runtime) = builder.enable_all().thread_name("kvcache-dns").build() else { return };
            let router = Arc::new(Router::new(copies, endpoint, &config, runtime.handle().clone()));
            let copies = router.copies.clone();
            runtime.spawn(async move { copies.sweep_for_ever().await });
            runtime.spawn(hot::touch_for_ever(router.clone(), config.near_touch_rate));
            let connected = runtime.block_on(router.connect());
            let _ = report.send((router, connected));
            let _ = runtime.block_on(stopped);
            // Does not wait for a name server.
            runtime.shutdown_background();
        };
        let thread = os::thread::spawn(c"kvcache-near", run).map_err(|_| NO_THREAD)?;
        let (router, connected) = started.recv().map_err(|_| NO_THREAD)?;
        let driver = Self { router, thread: Some((stop, thread)) };
        connected.map(|()| driver)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.thread.take() else { return };
        if self.router.copies.local.engine.check_process().is_err() {
            // A forked child has no such thread, and shares its sockets with the parent.
            return std::mem::forget((stop, thread, self.router.clone()));
        }
        drop(stop);
        thread.join();
    }
}
