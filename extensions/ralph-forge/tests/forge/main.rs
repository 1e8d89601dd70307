//! Real git and real commands, with the forge in memory.
#![allow(missing_docs, clippy::unwrap_used)]

mod addresses;
mod scene;
mod sending;
mod strangers;
mod watching;

#[tokio::test]
async fn the_forge_in_memory_conforms() {
    let scene = scene::Scene::new();
    ralph_forge::testing::conformance(&scene.forge, &scene.forge).await;
}
