//! The viewer: one page, and the answers that it asks for.
//!
//! [`Server`] answers as the page asks, with only what is on screen. [`write_html`] puts a few answers into the page.
//! The page is in `web/`. What passes between the two is no stable interface.

mod answers;
mod cache;
mod html;
mod http;
mod page;
mod request;
mod server;
mod side;
mod source;
mod subject;
mod threads;
mod timeline;

pub use html::write_html;
pub use server::Server;
pub use source::{FIRST_RANKS, Job, Source};
