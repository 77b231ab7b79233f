//! `switchyard get`: list objects.

use serde_json::Value;

use crate::client::output::{as_list, print, remark};
use crate::client::target::Selection;
use crate::client::{Output, table};

pub(crate) async fn run(selection: Selection) -> anyhow::Result<()> {
    let found = selection.fetch(&selection.client.client()).await?;
    if selection.client.output != Output::Text {
        // One named object is printed as it is, and any other selection as a `List`.
        let mut objects: Vec<Value> = found.into_iter().flat_map(|(_, objects)| objects).collect();
        let document = match &mut objects[..] {
            [object] if selection.is_one_object() => object.take(),
            _ => as_list(objects),
        };
        return selection.client.output.print(&document, |_| String::new());
    }
    let tables: Vec<_> = (found.iter().filter(|(_, objects)| !objects.is_empty()))
        .map(|(kind, objects)| table::of_objects(kind, objects, selection.all_namespaces))
        .collect();
    if tables.is_empty() {
        remark(selection.nothing_found());
    }
    print(&tables.join("\n\n"))
}
