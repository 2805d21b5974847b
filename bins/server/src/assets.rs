//! The static files of the pages. They need no token: they contain no project data, and the sign-in page uses them.

use crate::view;

/// A file that is compiled into the binary.
pub struct Asset {
    pub path: &'static str,
    pub media_type: &'static str,
    pub text: &'static str,
}

/// Builds the `Asset` for the file `$name` in `assets`.
macro_rules! include_asset {
    ($name:literal, $media_type:literal) => {
        Asset {
            path: concat!("/assets/", $name),
            media_type: $media_type,
            text: include_str!(concat!("assets/", $name)),
        }
    };
}

pub const ASSETS: &[Asset] = &[
    Asset { path: "/assets/views.css", media_type: "text/css", text: view::STYLE },
    include_asset!("site.css", "text/css"),
    include_asset!("icon.svg", "image/svg+xml"),
    include_asset!("site.js", "text/javascript"),
    include_asset!("labels.js", "text/javascript"),
    include_asset!("site/activation.js", "text/javascript"),
    include_asset!("site/dom.js", "text/javascript"),
    include_asset!("site/forms.js", "text/javascript"),
    include_asset!("site/graph.js", "text/javascript"),
    include_asset!("site/navigation.js", "text/javascript"),
    include_asset!("site/patch.js", "text/javascript"),
    include_asset!("site/session.js", "text/javascript"),
    include_asset!("site/sign_in.js", "text/javascript"),
];

/// Whether the URL path `path` is one of `ASSETS`.
pub fn is_asset(path: &str) -> bool {
    ASSETS.iter().any(|asset| asset.path == path)
}
