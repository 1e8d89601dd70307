//! Starts and ends the services of one tree.

use std::sync::Arc;
use std::time::Duration;

use ralph_support::text::{self, Excerpt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::service::{Port, Service};
use super::{Command, Output, Supervisor, shell};

/// The services of one tree, while they run. Dropping this ends them.
#[derive(Debug)]
pub struct Services {
    stop: watch::Sender<bool>,
    /// Each gives the output, and why the service has ended by itself if it has.
    tasks: Vec<JoinHandle<(String, Option<String>)>>,
    not_ready: Option<String>,
}

/// How the services of a tree have done.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ServicesEnded {
    /// What they printed: of each, the first 64 KiB and the last 256.
    pub output: String,
    /// Set if one has died or did not get ready. It ends with that one's output.
    pub fault: Option<String>,
}

impl Supervisor {
    /// The same, with `services` on free ports.
    #[must_use]
    pub fn with_services(mut self, services: Vec<Service>) -> Self {
        self.services =
            services.into_iter().map(|service| (service, Arc::new(Port::reserve()))).collect();
        let ports: Vec<u16> = self.services.iter().map(|(_, port)| port.0).collect();
        ports.into_iter().zip(1..).fold(self, |supervisor, (port, number): (u16, u32)| {
            supervisor.with_env(
                if number == 1 { "RALPH_PORT".into() } else { format!("RALPH_PORT_{number}") },
                port.to_string(),
            )
        })
    }

    /// The same, for another tree: its services have other ports.
    #[must_use]
    pub fn with_new_ports(self) -> Self {
        let services = self.services.iter().map(|(service, _)| service.clone()).collect();
        self.with_services(services)
    }

    /// Starts the services in their order, each when the one before is ready. It gives up when `cancelled` resolves.
    pub async fn start_services(&self, cancelled: impl Future<Output = ()>) -> Services {
        let mut services =
            Services { stop: watch::Sender::new(false), tasks: Vec::new(), not_ready: None };
        let mut cancelled = std::pin::pin!(cancelled);
        for (service, port) in &self.services {
            let task =
                tokio::spawn(serve(self.clone(), service.line.clone(), services.stop.subscribe()));
            let wait = async {
                while !task.is_finished() && !self.is_ready(service, port.0).await {
                    sleep(Duration::from_millis(50)).await;
                }
            };
            let is_ready = tokio::select! {
                ready = timeout(service.ready_timeout, wait) => ready.is_ok() && !task.is_finished(),
                () = &mut cancelled => false,
            };
            services.tasks.push(task);
            if !is_ready {
                let sign =
                    service.ready.as_ref().map_or("its port took no connection".into(), |ready| {
                        format!("`{ready}` did not pass")
                    });
                services.not_ready = Some(format!(
                    "`{}` was not ready after {}: {sign}",
                    service.line,
                    text::duration(service.ready_timeout)
                ));
                break;
            }
        }
        services
    }

    async fn is_ready(&self, service: &Service, port: u16) -> bool {
        match &service.ready {
            Some(line) => {
                self.probe(shell::owners_command(line)).await.is_ok_and(|ran| ran.exit.success())
            }
            None => TcpStream::connect(("localhost", port)).await.is_ok(),
        }
    }
}

async fn serve(
    supervisor: Supervisor,
    line: String,
    mut stop: watch::Receiver<bool>,
) -> (String, Option<String>) {
    let mut output = Excerpt::new(64 << 10, 256 << 10);
    let command: Command = shell::owners_command(&line).merge_stderr();
    let run = async {
        let mut child = supervisor.spawn(command).await?;
        loop {
            match child.read(async { drop(stop.wait_for(|stop| *stop).await) }).await? {
                Output::Stdout(bytes) | Output::Stderr(bytes) => output.push(bytes),
                Output::Exited(exit) => return std::io::Result::Ok(exit),
            }
        }
    };
    let fault = match run.await {
        Ok(exit) if exit.interrupted() => None,
        Ok(exit) if exit.success() => {
            Some(format!("`{line}` has ended, and has to stay in the foreground"))
        }
        Ok(exit) => Some(format!("`{line}` has died ({exit})")),
        Err(error) => Some(format!("`{line}` could not be run: {error}")),
    };
    (output.into_string(), fault)
}

impl Services {
    /// Whether all of them got ready.
    pub fn are_ready(&self) -> bool {
        self.not_ready.is_none()
    }

    /// Ends them, and waits until they are gone.
    pub async fn stop(self) -> ServicesEnded {
        self.stop.send_replace(true);
        let (mut ended, count) = (ServicesEnded::default(), self.tasks.len());
        for (index, task) in self.tasks.into_iter().enumerate() {
            let (output, fault) =
                task.await.unwrap_or_else(|error| (String::new(), Some(error.to_string())));
            let fault = fault.or(self.not_ready.clone().filter(|_| index + 1 == count));
            ended.fault = ended.fault.or(fault
                .map(|fault| format!("The service {fault}.\n{}\n", text::shorten(&output, 4096))));
            ended.output += &output;
        }
        ended
    }
}
