for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.parentElement;
    const body = header.closest("table").tBodies[0];
    const direction = header.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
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
