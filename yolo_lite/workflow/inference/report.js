"use strict";
const $ = id => document.getElementById(id);
const run = JSON.parse($("run").textContent);
const jpegs = $("jpegs").textContent.split("\n");
const {classes, findings} = run;
const labels = classes.map((_, label) => label);
const edition = `${run.date} ${run.source} ${findings.length}`;  // tells this report from others, even at its path
const PAGE = 120, SURVEYS = 6, BINS = 200;
const FILTERS = ["search", "least", "order", "review"];

// Strings reach the page only as children or properties, which makes text of them and never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const span = (className, ...children) => element("span", {className}, ...children);
const number = n => n.toLocaleString("en");
const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const searchable = text => text.normalize().toLowerCase();
const colour = label => `--colour: ${classes[label].colour}`;
const swatch = label => element("span", {className: "swatch", style: colour(label)});

// What the reader decides: each finding's mark, and which classes are faults. The browser's storage keeps both.

function recall(key) {
  try {
    return localStorage.getItem(`yolo-lite:${key}`);
  } catch {
    return null;
  }
}

let warned = false;
function remember(key, value) {
  try {
    localStorage.setItem(`yolo-lite:${key}`, value);
  } catch {
    if (!warned) alert("This browser cannot keep your marks. Download the confirmed findings before you leave.");
    warned = true;
  }
}

const faultKey = kind => `${edition} ${kind.name}`;

function recallAll() {
  for (const finding of findings) finding.mark = recall(finding.id) ?? "unmarked";
  for (const kind of classes) kind.fault = (recall(faultKey(kind)) ?? String(kind.fault)) === "true";
}

const isFault = finding => classes[finding.label].fault;
const marked = mark => findings.filter(finding => finding.mark === mark);

// The list stays as it is, even if the finding no longer passes the filters, so that a slip can be undone.
function toggleMark(finding, mark) {
  finding.mark = finding.mark === mark ? "unmarked" : mark;
  remember(finding.id, finding.mark);
  for (const card of document.querySelectorAll(".card")) if (card.finding === finding) showMark(card);
  showCounts();
}

// What the reader looks at. It lives in the browser's history, so Back and a reload bring it back.

const EVERYTHING = {hidden: [], search: "", least: "", order: "faults", review: "", cards: PAGE, open: null};
const savedView = () => history.state?.edition === edition ? history.state.view : EVERYTHING;
let view = savedView();
let chosen = [];

function save(changes, how = "replaceState") {
  view = {...view, ...changes};
  history[how]({edition, view}, "");
}

function filter(changes, how) {
  save({...changes, cards: PAGE}, how);
  show();
  if ($("findings").getBoundingClientRect().top < 0) $("findings").scrollIntoView();
}

const byName = new Intl.Collator("en", {numeric: true}).compare;
const surest = (a, b) => b.score - a.score;
const ORDERS = {
  faults: (a, b) => isFault(b) - isFault(a) || surest(a, b),
  surest,
  unsure: (a, b) => surest(b, a),
  place: (a, b) => byName(a.survey ?? a.file, b.survey ?? b.file) || a.along - b.along || a.arrival - b.arrival,
};

function matchesSearch(text) {
  return !view.search || searchable(text).includes(searchable(view.search.trim()));
}

function passes(finding) {
  return !view.hidden.includes(finding.label) && finding.percent >= Number(view.least) &&
    (!view.review || finding.mark === view.review) &&
    (matchesSearch(finding.file) || matchesSearch(classes[finding.label].name));
}

function show() {
  chosen = findings.filter(passes).sort(ORDERS[view.order]);
  for (const id of FILTERS) if ($(id).value !== view[id]) $(id).value = view[id];
  showCounts();
  showEmpty();
  showSurveys();
  $("findings").replaceChildren();
  showCards(view.cards);
}

// Counts

function classRow(kind, label) {
  const toggle = () => labels.filter(other => view.hidden.includes(other) !== (other === label));
  kind.shownBox = element("input", {type: "checkbox", onchange: () => filter({hidden: toggle()})});
  kind.faultBox = element("input", {type: "checkbox", ariaLabel: `${kind.name} is a fault`, onchange() {
    remember(faultKey(kind), kind.fault = this.checked);
    filter({});
  }});
  const name = element("label", {}, kind.shownBox, swatch(label), span("", kind.name));
  kind.row = element("tr", {}, ...[name, kind.faultBox, "", number(kind.total)].map(cell => element("td", {}, cell)));
  return kind.row;
}

function showCounts() {
  const counts = labels.map(() => 0);
  for (const finding of chosen) counts[finding.label]++;
  classes.forEach((kind, label) => {
    kind.shownBox.checked = !view.hidden.includes(label);
    kind.row.classList.toggle("fault", kind.faultBox.checked = kind.fault);
    kind.row.cells[2].textContent = number(counts[label]);
  });
  const total = classes.reduce((sum, kind) => sum + kind.total, 0);
  const faults = chosen.filter(finding => isFault(finding) && finding.mark !== "rejected").length;
  $("status").textContent = `${number(chosen.length)} of ${counted(total, "finding")}: ${counted(faults, "fault")}`;
  $("scope").textContent = [
    view.review && `Only ${view.review} findings.`,
    view.hidden.length && `Without ${view.hidden.map(label => classes[label].name).join(", ")}.`,
    Number(view.least) && `Confidence from ${view.least}%.`,
    view.search && `Matching “${view.search}”.`,
    findings.length < total && `This page holds the surest of each class, ${number(findings.length)} in all. ` +
      "The others are in findings.csv.",
  ].filter(Boolean).join(" ");
  const [confirmed, rejected, unmarked] = ["confirmed", "rejected", "unmarked"].map(mark => marked(mark).length);
  $("progress").textContent =
    `${number(confirmed)} confirmed, ${number(rejected)} rejected, ${number(unmarked)} unmarked`;
  $("download").disabled = $("print").disabled = !confirmed;
}

function showEmpty() {
  const {files, total} = run.empty, matching = files.filter(matchesSearch);
  const [summary, list] = $("empty").children;
  summary.textContent = `Photos without a finding: ${number(total)}` +
    (view.search ? `, ${number(matching.length)} matching` : "") +
    (files.length < total ? ` (${number(files.length)} named)` : "");
  list.textContent = matching.join("\n");
  $("empty").hidden = !total;
}

// Surveys: for each, a lane to a class, with a bar wherever it has findings.

function groups(items, key) {
  const found = new Map();
  for (const item of items) (found.get(item[key]) ?? found.set(item[key], []).get(item[key])).push(item);
  return found;
}

const inSurvey = finding => finding.survey !== undefined;
const lengths = new Map();
for (const {survey, length} of findings.filter(inSurvey)) {
  lengths.set(survey, Math.max(length, lengths.get(survey) ?? 1));
}

function lane(label, members, length) {
  const bins = Array(BINS).fill(0);
  for (const {along} of members) bins[Math.min(BINS - 1, Math.floor(BINS * along / length))]++;
  const most = Math.max(...bins);
  const [svg, path] = ["svg", "path"].map(tag => document.createElementNS("http://www.w3.org/2000/svg", tag));
  path.setAttribute("d", bins.map((n, x) => n ? `M${x} 1h1v${-0.4 - 0.6 * n / most}h-1z` : "").join(""));
  svg.setAttribute("viewBox", `0 0 ${BINS} 1`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(path);
  return Object.assign(svg, {style: colour(label), onclick(event) {
    const {left, width} = svg.getBoundingClientRect();
    const distance = finding => Math.abs(finding.along - length * (event.clientX - left) / width);
    openFinding(members.reduce((a, b) => distance(b) < distance(a) ? b : a));
  }});
}

function showSurveys() {
  const surveys = [...groups(chosen.filter(inSurvey), "survey")];
  $("surveys").replaceChildren(...surveys.slice(0, SURVEYS).flatMap(([name, members]) => {
    const length = lengths.get(name);
    const lanes = [...groups(members, "label")].sort(([a], [b]) => a - b).flatMap(([label, ofClass]) =>
      [span(classes[label].fault ? "fault" : "", classes[label].name), lane(label, ofClass, length)]);
    const axis = span("axis", ...[0, 0.5, 1].map(share => span("", `${number(Math.round(share * length))} px`)));
    const heading = element("h2", {}, `Along ${name || run.source}`);
    return [heading, element("div", {className: "survey"}, ...lanes, axis)];
  }));
  if (surveys.length > SURVEYS) {
    $("surveys").append(element("p", {}, `${SURVEYS} of ${number(surveys.length)} surveys. Search to see another.`));
  }
}

// Cards

// A JPEG that shows the given corners of the finding's photo, with the finding's box on it.
function framed(finding, jpeg, [left, top, right, bottom]) {
  const [x1, y1, x2, y2] = finding.box, width = right - left, height = bottom - top;
  const shares = [(y1 - top) / height, (right - x2) / width, (bottom - y2) / height, (x1 - left) / width];
  return element("span", {className: "framed", style: `--aspect: ${width / height}; ${colour(finding.label)}`},
    element("img", {src: `data:image/jpeg;base64,${jpegs[jpeg]}`, alt: ""}),
    element("span", {className: "box", style: `inset: ${shares.map(share => `${100 * share}%`).join(" ")}`}));
}

function whereabouts({file, box, time, frame, first_frame, last_frame, along}) {
  const clock = time !== undefined && new Date(Math.round(1000 * time)).toISOString().slice(11, 23);
  return [
    file,
    [clock, frame !== undefined && `frame\u00a0${frame}`].filter(Boolean).join(", "),
    first_frame !== undefined && `seen in ${first_frame} to ${last_frame}`,
    along !== undefined ? `${number(along)} px along` : `at x ${Math.round(box[0])}, y ${Math.round(box[1])}`,
  ].filter(Boolean);
}

function card(finding, opens) {
  const title = element("b", {}, swatch(finding.label), `${classes[finding.label].name} ${finding.percent}%`);
  const face = [
    span("thumb", framed(finding, finding.crop, finding.window)),
    ...isFault(finding) ? [span("flag", "Fault")] : [],
    span("caption", title, ...whereabouts(finding).map(line => span("", line)), span("verdict")),
  ];
  const marks = Object.entries({confirmed: "Confirm", rejected: "Reject"}).map(([value, text]) =>
    element("button", {value, onclick: () => toggleMark(finding, value)}, text));
  const made = element("article", {finding},
    ...opens ? [element("button", {className: "open", onclick: () => openFinding(finding)}, ...face)] : face,
    span("marks", ...marks));
  showMark(made);
  return made;
}

function showMark(card) {
  const {mark} = card.finding;
  card.className = `card ${mark} ${isFault(card.finding) ? "fault" : ""}`;
  card.querySelector(".verdict").textContent = mark === "unmarked" ? "" : mark;
  for (const button of card.querySelectorAll(".marks button")) button.ariaPressed = button.value === mark;
}

function showCards(count) {
  const list = $("findings");
  for (const extra of [...list.children].slice(count)) extra.remove();
  for (const finding of chosen.slice(list.children.length, count)) list.append(card(finding, true));
  $("more").hidden = count >= chosen.length;
}

function showMore() {
  save({cards: $("findings").children.length + PAGE});
  showCards(view.cards);
}

// The viewer: one finding in its photo.

function openFinding(finding) {
  if (!finding) return;
  save({open: findings.indexOf(finding)}, view.open === null ? "pushState" : "replaceState");
  showViewer();
}

const neighbour = step => chosen[chosen.indexOf(findings[view.open]) + step];

function showViewer() {
  if (view.open === null) return $("viewer").close();
  const finding = findings[view.open], [height, width] = finding.shape;
  const photo = framed(finding, finding.overview, [0, 0, width, height]);
  photo.classList.toggle("strip", Math.max(width / height, height / width) > 4);
  $("stage").replaceChildren(photo);
  $("detail").replaceChildren(card(finding, false));
  $("picture").hidden = true;
  if (finding.picture) {  // it is not there when the report was sent alone
    const src = `./${finding.picture}`;
    element("img", {src, onload: () => photo.isConnected && Object.assign($("picture"), {href: src, hidden: false})});
  }
  if (!$("viewer").open) $("viewer").showModal();
  if (!$("viewer").contains(document.activeElement)) $("close").focus();
  const stage = $("stage"), box = photo.querySelector(".box");
  stage.scrollTo(box.offsetLeft + (box.offsetWidth - stage.clientWidth) / 2,
                 box.offsetTop + (box.offsetHeight - stage.clientHeight) / 2);
}

function onViewerKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = {ArrowLeft: -1, ArrowRight: 1}[event.key];
  const mark = {c: "confirmed", r: "rejected"}[event.key.toLowerCase()];
  if (step) openFinding(neighbour(step));
  if (mark) toggleMark(findings[view.open], mark);
  if (step || mark) event.preventDefault();
}

// Handing over

function download() {
  const when = ["frame", "time", "first_frame", "last_frame", "travelled"];
  const rows = marked("confirmed").sort(ORDERS.place).map(finding => [
    finding.cell, classes[finding.label].cell, finding.score.toFixed(4), ...finding.box,
    ...when.map(key => key in finding ? Number(finding[key].toFixed(3)) : ""),
  ]);
  const quoted = cell => typeof cell === "string" && cell ? `"${cell.replaceAll('"', '""')}"` : cell;
  const table = [["file", "label", "score", "x1", "y1", "x2", "y2", ...when], ...rows];
  const lines = table.map(row => `${row.map(quoted).join(",")}\r\n`);
  const file = new Blob(["\ufeff", ...lines], {type: "text/csv"});  // without the mark, Excel garbles non-ASCII names
  element("a", {href: URL.createObjectURL(file), download: "confirmed.csv"}).click();
}

// Start

const about = {
  "Date": run.date, "Source": run.source, "Model": run.model, "Lowest confidence": run.conf,
  "Photos or frames searched": number(run.images),
};
for (const [term, value] of Object.entries(about)) {
  $("about").append(element("div", {}, element("dt", {}, term), element("dd", {}, value)));
}
if (!run.finished) $("problems").append(element("p", {}, "The search stopped early, so this report is incomplete."));
if (run.failures.length) {
  const list = element("details", {}, element("summary", {}, `Files that could not be read: ${run.failures.length}`));
  for (const failure of run.failures) list.append(element("p", {}, failure));
  $("problems").append(list);
}
$("counts").append(...classes.map(classRow));

for (const id of FILTERS) $(id).oninput = () => filter({[id]: $(id).value});
$("all-classes").onclick = () => filter({hidden: []});
$("faults-only").onclick = () => filter({hidden: labels.filter(label => !classes[label].fault)});
$("more").onclick = showMore;
new IntersectionObserver(([more]) => more.isIntersecting && showMore(), {rootMargin: "300px"}).observe($("more"));
$("download").onclick = download;
$("print").onclick = () => {
  filter({...EVERYTHING, review: "confirmed", order: "place"}, "pushState");
  print();
};
$("previous").onclick = () => openFinding(neighbour(-1));
$("next").onclick = () => openFinding(neighbour(1));
$("close").onclick = () => $("viewer").close();
$("viewer").onclose = () => view.open !== null && history.back();
$("viewer").onkeydown = onViewerKey;

addEventListener("popstate", () => {
  const before = view;
  view = savedView();
  const filters = ({cards, open, ...rest}) => JSON.stringify(rest);
  if (filters(view) !== filters(before)) show();
  showViewer();
});
addEventListener("storage", () => {  // the same report is open in another tab
  recallAll();
  document.querySelectorAll(".card").forEach(showMark);
  showCounts();
});
addEventListener("beforeprint", () => {
  show();
  showCards(chosen.length);
});
addEventListener("afterprint", () => showCards(view.cards));

recallAll();
show();
showViewer();
