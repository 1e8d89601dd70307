use std::fmt;

/// Something that a message of this library advises the user to do.
///
/// The library does not know what your program calls its options. So each piece of advice always has
/// the same words, which are this type's `Display`, and [`annotate`](Self::annotate) adds yours.
///
/// ```
/// use ralph_support::Remedy;
///
/// let message = format!("The cost is unknown; {}.", Remedy::GivePrices);
/// let shown = Remedy::annotate(&message, |remedy| match remedy {
///     Remedy::GivePrices => Some("--price"),
///     _ => None,
/// });
/// assert_eq!(shown, "The cost is unknown; give the model's prices (--price).");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Remedy {
    /// Pass a `Plan` to `until`.
    AddPlan,
    /// Pass a `Promise` to `until`.
    AddPromise,
    /// Set `ok_if_done`.
    AcceptAsDone,
    /// Use `Git::copy` or `Git::setup`.
    CopyOrSetUp,
    /// Use `Git::in_place`, or a path as the workspace.
    WorkInPlace,
    /// Use `PinnedFiles::except`.
    Unpin,
    /// Give the harness `Prices`.
    GivePrices,
    /// Use `Environment::pass`.
    PassVariable,
    /// Leave `MaxContext` out.
    DropContextLimit,
    /// Call `require_verified(false)`.
    AllowUnverified,
    /// Use `Verification::may_change`.
    AllowTestChanges,
    /// Use `StartingTests::allow_fewer`.
    AllowFewerTests,
    /// Post `Message::accept`.
    AcceptRejection,
    /// Post `Message::grant`.
    Grant,
    /// Post `Message::answer`.
    Answer,
    /// Post `Message::tell`.
    Tell,
    /// Post `Message::add`.
    AddItem,
    /// Use `Plan::list_key`.
    ChooseList,
    /// Tell the `CommandGate` where its results are, or how to count them.
    SayHowToCount,
    /// Use `BuiltIn::read`.
    ShowInSandbox,
    /// Use `BuiltIn::write`.
    AllowWriting,
    /// Use `without_sandbox`.
    TurnSandboxOff,
    /// Pass a `MaxIterations` to `stop_when`.
    AllowIterations,
    /// Pass a `MaxCost` to `stop_when`.
    GiveCostCap,
    /// Pass a `MaxTokens` to `stop_when`.
    GiveTokenCap,
}

const WORDS: &[(Remedy, &str)] = &[
    (Remedy::AddPlan, "name a plan to finish"),
    (Remedy::AddPromise, "name a promise to wait for"),
    (Remedy::AcceptAsDone, "accept this as done"),
    (Remedy::CopyOrSetUp, "have it copied or set up in the worktree"),
    (Remedy::WorkInPlace, "work in the directory itself"),
    (Remedy::Unpin, "unpin it"),
    (Remedy::GivePrices, "give the model's prices"),
    (Remedy::PassVariable, "name one to have it passed on"),
    (Remedy::DropContextLimit, "drop the limit on context"),
    (Remedy::AllowUnverified, "let it complete unverified"),
    (Remedy::AllowTestChanges, "name the tests that may change"),
    (Remedy::AllowFewerTests, "allow fewer tests"),
    (Remedy::AcceptRejection, "overrule a rejection"),
    (Remedy::Grant, "accept the work as it is"),
    (Remedy::Answer, "send the run your answer"),
    (Remedy::Tell, "send the run an instruction"),
    (Remedy::AddItem, "send the run a new item"),
    (Remedy::ChooseList, "name the list to read"),
    (Remedy::SayHowToCount, "say how to count them"),
    (Remedy::ShowInSandbox, "make its directory readable there"),
    (Remedy::AllowWriting, "make a path writable there"),
    (Remedy::TurnSandboxOff, "turn the sandbox off"),
    (Remedy::AllowIterations, "allow more of them"),
    (Remedy::GiveCostCap, "give a cost cap of your own"),
    (Remedy::GiveTokenCap, "give a token cap of your own"),
];

impl Remedy {
    /// Adds your program's option, in parentheses, after each piece of advice in `message`.
    pub fn annotate<'a>(message: &str, option_for: impl Fn(Self) -> Option<&'a str>) -> String {
        let mut message = message.to_owned();
        for (remedy, words) in WORDS {
            if let Some(option) = option_for(*remedy)
                && message.contains(words)
            {
                message = message.replace(words, &format!("{words} ({option})"));
            }
        }
        message
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = WORDS.iter().find(|(remedy, _)| remedy == self);
        f.pad(words.map_or("", |(_, words)| words))
    }
}
