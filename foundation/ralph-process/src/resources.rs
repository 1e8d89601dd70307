//! What a sandboxed command has for as long as any of its processes lives.

use std::io;
use std::sync::Arc;

use ralph_support::fs::LazyDir;

use crate::login::SharedLogin;
use crate::sandbox::{Home, Saved};

/// Tells the user something.
pub(crate) type Notify = Arc<dyn Fn(String) + Send + Sync>;

/// Dropping it blocks.
pub(crate) struct SandboxResources {
    pub saved: Saved,
    pub notify: Notify,
    pub _login: Option<SharedLogin>,
    pub _home: Option<Home>,
    /// The others may lie in it, so it is dropped last.
    pub _scratch: Arc<LazyDir>,
}

ralph_support::opaque_debug!(SandboxResources);

impl SandboxResources {
    /// As dropping it, but an error is returned. Blocks.
    pub fn release(mut self) -> io::Result<()> {
        self.saved.put_back()?.into_iter().for_each(&*self.notify);
        Ok(())
    }
}
