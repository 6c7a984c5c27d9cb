//! The user's program: starting it, killing it, and noticing when it dies.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use tokio::{
    net::TcpStream,
    process::Child,
    sync::Mutex,
    time::{Instant, sleep, timeout},
};

use crate::{
    Inconclusive, Lab,
    sender::Sender,
    shell::{self, Group, LastOutput, Sweeper},
};

const POLL: Duration = Duration::from_millis(10);
/// How long the port may take to close after a kill.
const CLOSING: Duration = Duration::from_secs(2);
const LAST_KILL: Duration = Duration::from_secs(20);
const MAX_CRASHES: usize = 50;
const SHOWN_LINE_CHARS: usize = 300;

pub struct Consumer<'a> {
    lab: &'a Lab,
    sender: &'a Sender,
    commands: &'a Group,
    running: Mutex<Option<(Group, Child)>>,
    output: LastOutput,
    pub crashes: Cell<usize>,
    /// What it printed before it first died unasked.
    pub first_crash: RefCell<Vec<String>>,
}

impl<'a> Consumer<'a> {
    pub fn new(lab: &'a Lab, sender: &'a Sender, commands: &'a Group) -> Self {
        let (running, output, crashes, first_crash) = Default::default();
        Self { lab, sender, commands, running, output, crashes, first_crash }
    }

    pub async fn first_start(&self) -> Result<(), Inconclusive> {
        let settings = &self.lab.consumer;
        match (&settings.start, self.accepts().await) {
            (Some(_), true) if settings.kill.is_none() => Err(Inconclusive(format!(
                "something already listens at {}; stop it, or remove `start` to test it as it runs",
                settings.address()
            ))),
            (None, false) => Err(Inconclusive(format!(
                "nothing listens at {}; start the consumer, or set `start` in [consumer]",
                settings.address()
            ))),
            _ => self.start().await,
        }
    }

    pub async fn start(&self) -> Result<(), Inconclusive> {
        self.start_in(&mut *self.running.lock().await).await
    }

    async fn start_in(&self, running: &mut Option<(Group, Child)>) -> Result<(), Inconclusive> {
        let settings = &self.lab.consumer;
        if let Some(text) = &settings.start {
            let started = Group::new(&self.lab.folder)
                .and_then(|group| group.start(text, &self.output).map(|child| (group, child)));
            *running =
                Some(started.map_err(|error| Inconclusive(format!("`start` cannot be run: {error}")))?);
        }
        let began = Instant::now();
        while !self.is_ready().await {
            // A command such as `docker compose up -d` ends well, and leaves the consumer starting.
            let ended = running.as_mut().and_then(|(_, child)| child.try_wait().ok().flatten());
            let patience =
                if ended.is_some() && settings.kill.is_none() { CLOSING * 5 } else { settings.start_timeout };
            let address = settings.address();
            match ended {
                Some(status) if !status.success() || began.elapsed() > patience => {
                    // Its last words may still be in the pipe.
                    sleep(POLL * 5).await;
                    return Err(Inconclusive(format!(
                        "the consumer ended ({status}) before it was ready at {address}; run `start` by hand in {} to see why",
                        std::path::absolute(&self.lab.folder).unwrap_or_default().display()
                    )));
                }
                _ if began.elapsed() > settings.start_timeout => {
                    return Err(Inconclusive(format!(
                        "the consumer was not ready at {address} within {}; check `url` and `ready`, or raise `start_timeout`",
                        humantime::format_duration(settings.start_timeout)
                    )));
                }
                _ => sleep(POLL).await,
            }
        }
        Ok(())
    }

    /// Tells whether it is really gone.
    pub async fn kill(&self) -> Result<bool, Inconclusive> {
        let mut running = self.running.lock().await;
        if let Some(text) = &self.lab.consumer.kill {
            let ran = self.commands.run(text, self.lab.consumer.start_timeout).await;
            ran.map_err(|cause| Inconclusive(format!("`kill` failed: {cause}; mend it in [consumer]")))?;
            // What survives its own `kill` is left running, for the scenarios that need none.
            if !self.closes().await {
                return Ok(false);
            }
        }
        *running = None;
        Ok(self.closes().await)
    }

    /// At the end of a run, so that the next one finds the port free.
    pub async fn stop(&self, sweeper: Sweeper) {
        let Some(running) = self.running.lock().await.take() else { return };
        if let Some(text) = &self.lab.consumer.kill {
            _ = self.commands.run(text, LAST_KILL).await;
        }
        drop((running, sweeper));
        self.closes().await;
    }

    /// Starts it again if it has died unasked.
    pub async fn revive(&self) -> Result<(), Inconclusive> {
        let mut running = self.running.lock().await;
        let has_ended = running.as_mut().is_some_and(|(_, child)| matches!(child.try_wait(), Ok(Some(_))));
        if !has_ended || self.accepts().await {
            return Ok(());
        }
        match self.crashes.replace(self.crashes.get() + 1) {
            0 => *self.first_crash.borrow_mut() = self.last_output(),
            MAX_CRASHES.. => {
                return Err(Inconclusive("the consumer keeps dying; mend what its output shows".into()));
            }
            _ => {}
        }
        self.start_in(&mut running).await
    }

    pub fn last_output(&self) -> Vec<String> {
        let shown = |line: &String| self.lab.secrets.redact(line).chars().take(SHOWN_LINE_CHARS).collect();
        self.output.lines().iter().map(shown).collect()
    }

    async fn closes(&self) -> bool {
        let began = Instant::now();
        while self.accepts().await {
            if began.elapsed() > CLOSING {
                return false;
            }
            sleep(POLL).await;
        }
        true
    }

    async fn accepts(&self) -> bool {
        matches!(timeout(CLOSING, TcpStream::connect(self.lab.consumer.address())).await, Ok(Ok(_)))
    }

    async fn is_ready(&self) -> bool {
        match &self.lab.consumer.ready {
            Some(url) => {
                let answer = self.sender.client.get(url.clone()).timeout(CLOSING).send().await;
                answer.is_ok_and(|answer| answer.status().is_success())
            }
            None => self.accepts().await,
        }
    }
}

impl Drop for Consumer<'_> {
    /// The lab was interrupted. What `start` began elsewhere, as in a container, only `kill` can end.
    fn drop(&mut self) {
        let kill = self.lab.consumer.kill.as_ref().filter(|_| self.running.get_mut().is_some());
        if let Some(Ok(mut kill)) = kill.map(|text| shell::command(text, &self.lab.folder).into_std().spawn())
        {
            let began = Instant::now();
            while matches!(kill.try_wait(), Ok(None)) && began.elapsed() < CLOSING * 2 {
                std::thread::sleep(POLL);
            }
        }
    }
}
