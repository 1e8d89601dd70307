//! Keeps the machine from falling asleep during a run, where the system has a command for that.

use std::future;

use ralph_core::process::{Child, Command, Environment, Output, Supervisor};

pub async fn during<T>(work: impl Future<Output = T>) -> T {
    let child = start().await;
    let result = work.await;
    if let Some(mut child) = child {
        while let Ok(Output::Stdout(_) | Output::Stderr(_)) = child.read(future::ready(())).await {}
    }
    result
}

async fn start() -> Option<Child> {
    let own_id = std::process::id().to_string();
    let commands = [
        Command::new("caffeinate").args(["-i", "-w", &own_id]),
        Command::new("systemd-inhibit")
            .args(["--what=sleep", "--who=ralph", "--why=A run is at work", "cat"])
            .keep_stdin_open(),
    ];
    let supervisor = Supervisor::new("/", Environment::inherit());
    for command in commands {
        if let Ok(child) = supervisor.spawn(command).await {
            return Some(child);
        }
    }
    None
}
