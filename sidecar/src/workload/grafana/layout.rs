//! Finds the panels of a dashboard in each of Grafana's schemas, and gives them the shape of the first.

use serde_json::{Value as Json, json};

use crate::workload::{list, text};

/// A panel, and where it lies.
#[derive(Clone, Default)]
pub struct Placed {
    pub panel: Json,
    /// The titles of its rows and tabs.
    pub path: Vec<String>,
    /// The variables that it and they repeat by.
    pub repeats: Vec<String>,
}

impl Placed {
    fn inside(&self, title: &Json, repeat: &Json) -> Self {
        let mut inner = self.clone();
        inner.path.extend(Some(text(title)).filter(|title| !title.is_empty()));
        inner.repeats.extend(Some(text(repeat)).filter(|name| !name.is_empty()));
        inner
    }

    fn holding(&self, panel: Json, repeat: &Json) -> Self {
        Self { panel, ..self.inside(&Json::Null, repeat) }
    }
}

#[derive(Default)]
pub struct Layout {
    pub panels: Vec<Placed>,
    pub variables: Vec<Json>,
}

impl Layout {
    pub fn of(dashboard: &Json) -> Self {
        let mut layout = Self { variables: list(&dashboard["templating"]["list"]).into(), panels: Vec::new() };
        layout.add_panels(dashboard, &dashboard["panels"], &Placed::default());
        // Before Grafana 5, rows were a list of their own.
        for row in list(&dashboard["rows"]).iter().filter(|row| row["repeatRowId"].is_null()) {
            layout.add_panels(dashboard, &row["panels"], &Placed::default().inside(&row["title"], &row["repeat"]));
        }
        layout.add_part(&dashboard["elements"], dashboard, &Placed::default());
        layout
    }

    /// A collapsed row holds its panels. Those of an open one follow it.
    fn add_panels(&mut self, dashboard: &Json, panels: &Json, outer: &Placed) {
        let mut place = outer.clone();
        // Grafana has saved the copies of repeated panels too.
        for panel in list(panels).iter().filter(|panel| panel["repeatPanelId"].is_null()) {
            if panel["type"] == "row" {
                place = outer.inside(&panel["title"], &panel["repeat"]);
                self.add_panels(dashboard, &panel["panels"], &place);
                continue;
            }
            let (uid, library) = (&panel["libraryPanel"]["uid"], &dashboard["__elements"]);
            let listed = list(library).iter().find(|element| element["uid"] == *uid && !uid.is_null());
            let models = [&listed.unwrap_or(&library[text(uid)])["model"], &panel["libraryPanel"]["model"]];
            let model = models.into_iter().find(|model| model.is_object()).unwrap_or(panel);
            let repeat = if panel["repeat"].is_string() { &panel["repeat"] } else { &model["repeat"] };
            self.panels.push(place.holding(model.clone(), repeat));
        }
    }

    /// The second schema: a dashboard, a layout, a row, a tab, or an item that names one of the `elements`.
    fn add_part(&mut self, elements: &Json, part: &Json, outer: &Placed) {
        self.variables.extend(list(&part["variables"]).iter().map(variable));
        if let Some(element) = part["element"]["name"].as_str().and_then(|name| elements.get(name)) {
            self.panels.push(outer.holding(panel(&element["spec"]), &Json::Null));
        }
        let layout = &part["layout"]["spec"];
        let lists = [&layout["items"], &layout["rows"], &layout["tabs"], &part["elements"]];
        for inner in lists.into_iter().flat_map(list).map(|inner| &inner["spec"]) {
            self.add_part(elements, inner, &outer.inside(&inner["title"], &inner["repeat"]["value"]));
        }
    }
}

/// An early version names the data source's type as the query's kind.
fn datasource(query: &Json) -> Json {
    json!({"type": if query["group"].is_string() { &query["group"] } else { &query["kind"] }})
}

fn with(object: &Json, more: Json) -> Json {
    let fields = [object, &more].into_iter().filter_map(Json::as_object).flatten();
    Json::Object(fields.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn panel(element: &Json) -> Json {
    let data = &element["data"]["spec"];
    let targets = list(&data["queries"]).iter().map(|target| &target["spec"]).map(|target| {
        let own =
            json!({"refId": target["refId"], "hide": target["hidden"], "datasource": datasource(&target["query"])});
        with(&target["query"]["spec"], own)
    });
    let own =
        json!({"title": element["title"], "libraryPanel": element["libraryPanel"], "targets": Vec::from_iter(targets)});
    with(&data["queryOptions"], own)
}

fn variable(variable: &Json) -> Json {
    let (spec, kind) = (&variable["spec"], text(&variable["kind"]).trim_end_matches("Variable").to_lowercase());
    let own = match &*kind {
        "query" => json!({"type": kind, "query": spec["query"]["spec"], "datasource": datasource(&spec["query"])}),
        "text" => json!({"type": "textbox"}),
        "switch" => json!({"type": kind, "current": {"value": spec["current"]}}),
        _ => json!({"type": kind}),
    };
    with(spec, own)
}
