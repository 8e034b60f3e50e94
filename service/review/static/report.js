// A matrix cell links to a fragment with the queue's filters. This applies them to the table.
function applyFilters() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const [kind, first, second] = ["kind", "dataset", "other_dataset"].map((name) => wanted.get(name));
  for (const row of document.querySelectorAll("tr[data-kind]")) {
    const datasets = JSON.parse(row.dataset.datasets);
    const sort = { exact: "exact", mixed_record: "mixed" }[row.dataset.kind] ?? "near";
    const both = datasets.includes(first) && datasets.toSpliced(datasets.indexOf(first), 1).includes(second);
    const standing = row.querySelector(".badge").matches(".open, .yes, .maybe");
    row.hidden = kind !== null && !(sort === kind && both && standing);
  }
  document.querySelector("#chosen").textContent = kind ? `of ${kind} duplicates: ${first} and ${second}` : "";
  document.querySelector("#cases a").hidden = !kind;
  if (kind) document.querySelector("#cases").scrollIntoView();
}
addEventListener("hashchange", applyFilters);
applyFilters();
