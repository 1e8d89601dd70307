//! The output formats of the test runners, one in each file.

mod bun;
mod cargo;
mod ctest;
mod deno;
mod dotnet;
mod go;
mod go_json;
mod gradle;
mod jest;
mod maven;
mod mocha;
mod nextest;
mod node;
mod phpunit;
mod playwright;
mod printed_junit;
mod pytest;
mod rspec;
mod unittest;
mod vitest;

use super::format::AnyFormat;

/// A new reader for each format.
///
/// If two formats start a run at the same line, the earlier one is the outer. Several runners print
/// lines that look like mocha's, so it comes last.
pub(super) fn all() -> Vec<Box<dyn AnyFormat>> {
    vec![
        Box::<bun::Bun>::default(),
        Box::<cargo::Cargo>::default(),
        Box::<ctest::Ctest>::default(),
        Box::<deno::Deno>::default(),
        Box::<dotnet::Dotnet>::default(),
        Box::<go::Go>::default(),
        Box::<go_json::GoJson>::default(),
        Box::<gradle::Gradle>::default(),
        Box::<jest::Jest>::default(),
        Box::<maven::Maven>::default(),
        Box::<nextest::Nextest>::default(),
        Box::<node::Node>::default(),
        Box::<phpunit::Phpunit>::default(),
        Box::<playwright::Playwright>::default(),
        Box::<printed_junit::PrintedJunit>::default(),
        Box::<pytest::Pytest>::default(),
        Box::<rspec::Rspec>::default(),
        Box::<unittest::Unittest>::default(),
        Box::<vitest::Vitest>::default(),
        Box::<mocha::Mocha>::default(),
    ]
}
