for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.parentElement;
    const body = header.closest("table").tBodies[0];
    const sorted = header.getAttribute("aria-sort");
    const rising = sorted ? sorted === "descending" : header.classList.contains("words");
    const direction = rising ? 1 : -1;
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", rising ? "ascending" : "descending");
    const compare = (first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
      const [x, y] = [a, b].map((cell) => cell.dataset.number);
      if (x === undefined && y === undefined) return direction * a.textContent.localeCompare(b.textContent);
      if (x === undefined || y === undefined) return x === undefined ? 1 : -1;
      return direction * (x - y);
    };
    body.append(...[...body.rows].sort(compare));
  });
}

// A detector is found by any words of its leaderboard row, and then shows wherever its name does.
const filter = document.querySelector("#filter");
filter.hidden = false;
filter.addEventListener("input", () => {
  const wanted = filter.value.toLowerCase().split(",").map((part) => part.trim()).filter(Boolean);
  const matches = (text) => !wanted.length || wanted.some((part) => text.toLowerCase().includes(part));
  const words = (row) => [...row.querySelectorAll("td:not([data-number])")].map((cell) => cell.textContent).join(" ");
  for (const section of document.querySelectorAll("section")) {
    const rows = [...section.querySelectorAll(".ranking tbody tr")];
    const found = new Set(rows.filter((row) => matches(words(row))).map((row) => row.dataset.row));
    for (const part of section.querySelectorAll("[data-row]")) {
      part.hidden = !found.has(part.dataset.row) && !matches(part.dataset.row);
    }
    for (const notice of section.querySelectorAll(".nothing")) notice.hidden = found.size > 0;
  }
});
