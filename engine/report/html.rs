//! Markdown as one HTML file that needs nothing else: its style and its plots are inside it.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::escape;

const STYLE: &str = include_str!("../../templates/report.css");

/// An image whose address is the name of one of `plots` becomes that plot.
pub fn fragment(markdown: &str, plots: &[(String, String)]) -> String {
    let mut in_plot = false;
    let events =
        Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
            if let Event::Start(Tag::Image { dest_url, .. }) = &event
                && let Some((_, svg)) = plots.iter().find(|(name, _)| **name == **dest_url)
            {
                in_plot = true;
                return Some(Event::InlineHtml(svg.as_str().into()));
            }
            let caption = in_plot;
            in_plot &= event != Event::End(TagEnd::Image);
            (!caption).then_some(event)
        });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

pub fn page(title: &str, markdown: &str, plots: &[(String, String)]) -> String {
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
        escape::xml(title),
        fragment(markdown, plots)
    )
}
