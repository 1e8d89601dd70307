use std::fmt;

/// What enforces the [`BuiltIn`](super::BuiltIn) sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The program `bwrap`, on Linux. It needs user namespaces, and protects the most.
    Bubblewrap,
    /// A part of Linux 6.2 and later, which needs nothing installed and no privilege.
    Landlock,
    /// `sandbox-exec`, on macOS. This has never been run on a Mac.
    Seatbelt,
}

impl Backend {
    /// What to do if it does not work.
    pub(crate) fn cure(self) -> &'static str {
        match self {
            Self::Bubblewrap => {
                "Install the package `bubblewrap`. On Ubuntu 24.04, root also has to load the AppArmor profile \
                 `bwrap-userns-restrict` from `apparmor-profiles`. In Docker it cannot start."
            }
            Self::Landlock => {
                "It needs Linux 6.2 or later with `landlock` in /sys/kernel/security/lsm, and Docker 23 or later."
            }
            Self::Seatbelt => "It needs macOS, and cannot start within another sandbox.",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        })
    }
}
