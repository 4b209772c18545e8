//! Markdown as one HTML file that needs nothing else: its style and its plots are inside it.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::escape;

const STYLE: &str = include_str!("../../templates/report.css");

/// The style shows it on a narrow screen, where a plot or a table keeps its size and scrolls.
const HINT: &str = "<small class=\"hint\" hidden>Scroll sideways for more →</small>";

/// An image whose address is the name of one of `plots` becomes that plot.
pub fn fragment(markdown: &str, plots: &[(String, String)]) -> String {
    let mut in_plot = false;
    let events =
        Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).filter_map(|event| {
            if let Event::Start(Tag::Image { dest_url, .. }) = &event
                && let Some((_, svg)) = plots.iter().find(|(name, _)| **name == **dest_url)
            {
                in_plot = true;
                return Some(Event::InlineHtml(
                    format!("<span class=\"wide\"><span class=\"scroll\" tabindex=\"0\">{svg}</span>{HINT}</span>")
                        .into(),
                ));
            }
            let caption = in_plot;
            in_plot &= event != Event::End(TagEnd::Image);
            (!caption).then_some(event)
        });
    let events = events.flat_map(|event| match event {
        Event::Start(Tag::Table(_)) => {
            vec![Event::Html("<div class=\"wide\"><div class=\"scroll\" tabindex=\"0\">".into()), event]
        }
        Event::End(TagEnd::Table) => vec![event, Event::Html(format!("</div>{HINT}</div>\n").into())],
        _ => vec![event],
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

pub fn page(title: &str, markdown: &str, plots: &[(String, String)]) -> String {
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{}</title>\n<style>\n{STYLE}</style>\n</head>\n<body tabindex=\"0\">\n{}</body>\n</html>\n",
        escape::xml(title),
        fragment(markdown, plots)
    )
}
