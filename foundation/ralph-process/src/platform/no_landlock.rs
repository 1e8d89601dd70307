//! Stands in for Landlock on systems other than Linux.

use std::io;

use tokio::process::{Child, Command};

use super::Grants;

pub const AWAIT_SPAWNER: [&str; 0] = [];

#[derive(Debug)]
pub enum Restriction {}

impl Restriction {
    pub fn new(Grants { read: _read, write: _write }: &Grants) -> io::Result<Self> {
        Err(io::Error::other("only Linux has it"))
    }

    pub fn covers_sockets() -> bool {
        false
    }

    pub fn spawn(self, _: &mut Command, _: &str) -> io::Result<Child> {
        match self {}
    }
}
