//! An explanation as one HTML page that loads nothing and runs no script.

use super::explanation::{Drawn, Explained, Explanation, Node};
use super::grid::show_bytes;
use super::planner::Strategy;

const STYLE: &str = include_str!("page.css");

const NODE_WIDTH: usize = 180;
const NODE_HEIGHT: usize = 60;
const GAP: usize = 22;
/// Room for two nodes side by side.
const GRAPH_WIDTH: usize = 2 * NODE_WIDTH + GAP;
const MAX_DETAIL: usize = 28;

impl Explanation {
    pub fn to_html(&self) -> String {
        let sections: String = self.windows.iter().map(section).collect();
        let body = if sections.is_empty() { "<p>There are no windows.</p>" } else { &sections };
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
             <title>Window plans</title>\n<style>\n{STYLE}</style></head>\n<body><h1>Window plans</h1>\
             <p class=\"note\">Costs are estimates, in CPU milliseconds per second.</p>\n{body}</body></html>\n"
        )
    }
}

fn section(window: &Explained) -> String {
    let Explained { lookback, every, workload, .. } = window;
    let highest = window.candidates.iter().map(|drawn| drawn.candidate.cost).fold(0.0, f64::max);
    let shared = match window.planned_with.as_slice() {
        [] => String::new(),
        names => format!(" Planned together with {}.", escape(&names.join(", "))),
    };
    format!(
        "<section><h2>{}.{}</h2><p>The last {lookback}, every {every}. It now runs as <b>{}</b>{}.{shared}</p>\
         <p class=\"note\">{} rows and {} commits per second, in {} groups. Search: {}.</p>\
         <pre>{}</pre>\n<div class=\"candidates\">\n{}</div></section>\n",
        escape(&window.schema_name),
        escape(&window.window_name),
        window.current.name(),
        if window.forced.is_some() { ", which its definition forces" } else { "" },
        figure(workload.rows_per_second),
        figure(workload.commits_per_second),
        workload.groups,
        window.search.describe(),
        escape(&window.query),
        window.candidates.iter().map(|drawn| card(drawn, highest)).collect::<String>()
    )
}

fn card(Drawn { candidate, label, nodes }: &Drawn, highest_cost: f64) -> String {
    let (verdict, why) = match &candidate.rejected {
        Some(it) => {
            let (reason, text, remedy) = (it.reason.name(), escape(&it.text), escape(&it.remedy));
            (
                "rejected",
                format!(
                    "<p><strong>Rejected for {reason}:</strong> {text}.</p><p class=\"note\">To allow it, {remedy}.</p>"
                ),
            )
        }
        None => (if candidate.chosen { "chosen" } else { "eligible" }, String::new()),
    };
    format!(
        "<article class=\"{verdict}\"><h3>{} <span>{verdict}</span></h3><dl><dt>State is built at</dt><dd>{label}</dd>\
         <dt>Retained</dt><dd>{}</dd><dt>Latency</dt><dd>{} ms</dd><dt>Cost</dt><dd>{}</dd>\
         <meter value=\"{}\" max=\"{highest_cost}\"></meter></dl><div>{why}</div>{}</article>\n",
        candidate.strategy.name(),
        show_bytes(candidate.retained_bytes as f64),
        figure(candidate.latency_ms),
        figure(candidate.cost),
        candidate.cost,
        graph(nodes)
    )
}

/// Data flows down, and each node is one row above the node that it feeds.
fn graph(nodes: &[Node]) -> String {
    // Rows are counted up from the answer; a side is 0 for left, 1 for the middle and 2 for right.
    let mut places = vec![(0, 1); nodes.len()];
    for (index, node) in nodes.iter().enumerate().rev() {
        let (row, side) = places[index];
        for (order, input) in node.inputs.iter().enumerate() {
            places[*input] = (row + 1, if node.inputs.len() > 1 { 2 * order } else { side });
        }
    }
    let top = places.iter().map(|(row, _)| *row).max().unwrap_or(0);
    let anchor = |(row, side): (usize, usize)| {
        (NODE_WIDTH / 2 + side * (GRAPH_WIDTH - NODE_WIDTH) / 2, (top - row) * (NODE_HEIGHT + GAP))
    };
    let mut shapes = String::new();
    for (node, place) in nodes.iter().zip(&places) {
        let (x, y) = anchor(*place);
        for (from_x, from_y) in node.inputs.iter().map(|input| anchor(places[*input])) {
            let (start, bend) = (from_y + NODE_HEIGHT, y - GAP / 2);
            shapes += &format!("<path d=\"M{from_x} {start}V{bend}H{x}V{y}m-4 -6l4 6l4 -6\"/>");
        }
        shapes += &boxed(node, x, y);
    }
    let (width, height) = (GRAPH_WIDTH + 2, (top + 1) * (NODE_HEIGHT + GAP) - GAP + 2);
    format!("<svg viewBox=\"-1 -1 {width} {height}\" role=\"img\" aria-label=\"The steps of the plan\">{shapes}</svg>")
}

fn boxed(node: &Node, x: usize, y: usize) -> String {
    let class = Strategy::ALL.into_iter().find(|strategy| strategy.label() == node.when).map_or("", Strategy::name);
    let mut detail: String = node.detail.chars().take(MAX_DETAIL).collect();
    if detail.len() < node.detail.len() {
        detail.push('…');
    }
    let cost = node.cost.map(|cost| format!(" · {}", figure(cost))).unwrap_or_default();
    format!(
        "<g transform=\"translate({x} {y})\"><title>{}</title>\
         <rect class=\"{class}\" x=\"-{}\" width=\"{NODE_WIDTH}\" height=\"{NODE_HEIGHT}\" rx=\"6\"/>\
         <text class=\"name\" y=\"19\">{}</text><text y=\"35\">{}</text>\
         <text y=\"51\"><tspan class=\"when\">{}</tspan>{cost}</text></g>",
        escape(&node.detail),
        NODE_WIDTH / 2,
        node.name,
        escape(&detail),
        node.when
    )
}

/// Three significant digits, and never an exponent.
fn figure(value: f64) -> String {
    let decimals = if value > 0.0 { (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    format!("{value:.decimals$}")
}

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(text.to_owned(), |text, (special, entity)| text.replace(special, entity))
}
