use std::sync::Arc;

use ralph_process::FakeCommands;

impl crate::LoopBuilder {
    /// Answers commands from `commands`, in place of running them. Needs the feature `testing`.
    ///
    /// ```
    /// use ralph_core::prelude::*;
    /// use ralph_core::testing::{FakeCommands, FakeRun, MemoryWorkspace, ScriptedAgent, Turn};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), ralph_core::Error> {
    /// let commands = FakeCommands::new().on("make test", [FakeRun::exit(2), FakeRun::exit(0)]);
    /// let agent = ScriptedAgent::new([Turn::new().edit("fix.c", "")]);
    /// let outcome = Loop::builder(agent, Prompt::text("Fix it."), MemoryWorkspace::new())
    ///     .gate(CommandGate::shell("make test"))
    ///     .fake_commands(commands.clone())
    ///     .start().await?
    ///     .run().await?;
    /// assert!(outcome.verified);
    /// assert_eq!(commands.lines(), ["make test", "make test"]);
    /// # Ok(()) }
    /// ```
    pub fn fake_commands(self, commands: FakeCommands) -> Self {
        self.fake(Arc::new(commands))
    }
}
