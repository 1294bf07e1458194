"use strict";
const form = document.getElementById("filters");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const rows = all("#matrix tbody tr");
const findings = all(".finding").map((element) => ({
  element,
  text: element.textContent.toLowerCase(),
  ...element.dataset,
  operators: element.dataset.operators.split("+"),
}));

function applyFilters() {
  const { text, operator, backend, verdict, fresh } = form.elements;
  const words = text.value.toLowerCase().split(/\s+/).filter(Boolean);
  const says = (haystack) => words.every((word) => haystack.includes(word));
  const fits = (control, value) => !control.value || control.value === value;

  const shown = findings.filter((finding) => {
    finding.element.hidden = !(
      says(finding.text) &&
      finding.operators.some((name) => fits(operator, name)) &&
      fits(backend, finding.backend) &&
      finding.verdicts.split(" ").some((each) => fits(verdict, each)) &&
      (!fresh.checked || finding.state === "new")
    );
    return !finding.element.hidden;
  });
  for (const cell of all("#matrix [data-backend]")) cell.hidden = !fits(backend, cell.dataset.backend);
  const withFindings = new Set(shown.flatMap((finding) => finding.operators));
  for (const row of rows) {
    const name = row.dataset.operator;
    const verdicts = all("td:not([hidden])", row).flatMap((cell) => cell.dataset.verdicts.match(/\S+/g) ?? []);
    row.hidden = !(
      fits(operator, name) &&
      verdicts.some((each) => fits(verdict, each)) &&
      (withFindings.has(name) || (!fresh.checked && says(name.toLowerCase())))
    );
  }
  count("#operators", rows.filter((row) => !row.hidden).length, rows.length);
  count("#findings", shown.length, findings.length);
  document.getElementById("none").hidden = shown.length > 0;
}

function count(section, shown, total) {
  document.querySelector(section + " output").value = shown === total ? total : shown + " of " + total;
}

form.addEventListener("input", applyFilters);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", () => setTimeout(applyFilters)); // The fields change after the event.

document.getElementById("matrix").addEventListener("click", (event) => {
  const cell = event.target.closest("td");
  if (!cell) return;
  form.elements.operator.value = cell.parentElement.dataset.operator;
  form.elements.backend.value = cell.dataset.backend;
  applyFilters();
  const first = findings.find((finding) => !finding.element.hidden);
  if (first) first.element.open = true;
  document.getElementById("findings").scrollIntoView();
});

for (const button of all(".command button")) {
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code); // A page on plain HTTP has no clipboard.
    await navigator.clipboard?.writeText(code.textContent);
  });
}
applyFilters();
