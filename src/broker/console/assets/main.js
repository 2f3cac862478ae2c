// The frame around the pages: navigation, themes, shortcuts, and what is shown when a page cannot be.

import { ApiError, token } from "./api.js";
import { submitted, tokenField } from "./dialog.js";
import { byId, h, patch } from "./dom.js";
import { count, sentence } from "./format.js";
import { refresh, start, state, togglePause } from "./live.js";
import { clientsPage } from "./pages/clients.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { overviewPage } from "./pages/overview.js";
import { reassignmentsPage } from "./pages/reassignments.js";
import { shardsPage } from "./pages/shards.js";
import { topicPage, topicsPage, topicTabs } from "./pages/topics.js";
import { current, link } from "./route.js";
import { badge, clipped, empty, icon, segments } from "./widgets.js";

const SECTIONS = /** @type {const} */ ([
  { name: "overview", title: "Overview", load: overviewPage },
  { name: "shards", title: "Shards", load: shardsPage },
  { name: "topics", title: "Topics", load: topicsPage },
  { name: "groups", title: "Groups", load: groupsPage },
  { name: "reassignments", title: "Reassignments", load: reassignmentsPage },
  { name: "clients", title: "Clients", load: clientsPage },
]);
const THEME_KEY = "shardlog.theme";

/** The section, the topic or group in it if any, and what loads the page. */
function locate() {
  const { parts, query } = current();
  const section = SECTIONS.find((it) => it.name === (parts[0] ?? "overview"));
  const group = query.get("id");
  if (section?.name === "topics" && parts[1])
    return { section, item: parts[1], load: () => topicPage(parts[1], parts[2]) };
  if (section?.name === "groups" && group !== null) return { section, item: group, load: () => groupPage(group) };
  return {
    section,
    item: null,
    load: section?.load ?? (() => Promise.reject(new ApiError(404, "there is no such page"))),
  };
}

/** What changes when the page does, and not when it is only filtered or paged. */
const identity = () => JSON.stringify([current().parts, locate().item]);

function navigation() {
  const { cluster } = state;
  const troubles = cluster?.unhealthy;
  const grave = troubles ? troubles.offline + troubles.under_min_isr : 0;
  /** @type {Record<string, number | undefined>} */
  const counts = { overview: grave + (troubles?.under_replicated ?? 0), reassignments: cluster?.reassigning };
  return SECTIONS.map((it) => {
    const tone = it.name === "reassignments" ? "info" : grave ? "bad" : "warn";
    const props = { href: link([it.name]), "aria-current": it === locate().section && "page" };
    return h(
      "a",
      props,
      icon(it.name),
      h("span.label", {}, it.title),
      !!counts[it.name] && badge(tone, count(counts[it.name])),
    );
  });
}

/** @param {string} theme */
function setTheme(theme) {
  localStorage.setItem(THEME_KEY, theme);
  document.documentElement.dataset.theme = theme;
  render();
}

function about() {
  const { cluster } = state;
  const forget = () => {
    token.forget();
    location.reload();
  };
  /** @type {Record<string, string>} */
  const themes = { auto: "Auto", light: "Light", dark: "Dark" };
  return [
    cluster && h("p", {}, h("b", {}, `Broker ${cluster.broker}`), h("span", {}, `shardlog ${cluster.version}`)),
    token.get() && cluster && h("button", { "data-key": "forget", onclick: forget }, "Forget the token"),
    h(
      "div",
      { "data-key": "theme" },
      segments("Theme", themes, document.documentElement.dataset.theme ?? "auto", setTheme),
    ),
  ];
}

/** @param {ApiError} error */
function standstill({ status }) {
  if (status === 401 || status === 403) return ["plain", "Locked"];
  return status === 0 ? ["bad", "Reconnecting"] : ["warn", status === 400 ? "Stopped" : "Retrying"];
}

function heading() {
  const { section, item } = locate();
  const [tone, text] = state.paused ? ["plain", "Paused"] : state.error ? standstill(state.error) : ["good", "Live"];
  const title = state.paused ? "Resume updates" : "Pause updates";
  return h(
    "header.top",
    { "data-key": "top" },
    section && item !== null && [h("a.crumb", { href: link([section.name]) }, section.title), icon("chevron")],
    h("h1", {}, item === null ? (section?.title ?? "Not found") : clipped(item)),
    h(`button.live.${tone}`, { "data-key": "live", title, onclick: togglePause }, text),
  );
}

/** @param {ApiError} error */
function failure({ status, message }) {
  if (status === 401) {
    const onsubmit = (/** @type {SubmitEvent} */ event) => submitted(event) && refresh();
    const refused =
      token.get() && h("p.banner.bad", { role: "alert", "data-key": "refused" }, "The broker refused that token.");
    const form = h("form.login", { onsubmit }, tokenField(), h("button.primary", {}, "Unlock"), refused);
    return empty("lock", "This needs the token", "Enter the broker's http.token. It is kept in this tab only.", form);
  }
  if (status === 403) return empty("lock", "Not allowed", sentence(message));
  if (status === 404) return empty("search", "Not found", sentence(message));
  const retry = h("button", { onclick: refresh }, "Try again");
  return empty(
    "alert",
    status === 0 ? "No connection" : "This cannot be shown",
    h("p", { role: "alert" }, sentence(message)),
    retry,
  );
}

/** @param {Cluster} cluster */
function warnings({ fenced, store_reachable, broker }) {
  const gaps = state.view?.problems?.map(sentence) ?? [];
  return [
    fenced && `Broker ${broker} is fenced: it serves no partitions, and its view of the cluster may be out of date.`,
    !store_reachable && "etcd does not answer. Records still flow, but leaders and topics cannot change.",
    gaps.length > 0 && `Some figures are missing. ${gaps.join(" ")}`,
  ].filter((text) => text !== false);
}

/** @param {"warn" | "bad"} tone @param {string} text */
const banner = (tone, text) => h(`p.banner.${tone}`, { role: "alert", "data-key": text }, icon("alert"), text);

function content() {
  const { cluster, view, error } = state;
  const isPassing = !error || error.status < 400 || error.status >= 500;
  if (view && cluster && isPassing) {
    return [
      ...(error
        ? [banner("bad", `${sentence(error.message)} This is what it last showed.`)]
        : warnings(cluster).map((it) => banner("warn", it))),
      h(error ? "div.page.stale" : "div.page", { "data-key": identity() }, view.draw(cluster)),
    ];
  }
  if (error) return h("div.card", { "data-key": "failure" }, failure(error));
  return h("div.loading", { "data-key": "loading", role: "status", "aria-label": "Loading" }, h("div"), h("div"));
}

function render() {
  const { section, item } = locate();
  document.title = `${item?.slice(0, 80) ?? section?.title ?? "Not found"} · shardlog`;
  patch(byId("nav"), navigation());
  patch(byId("about"), about());
  const tabs = section?.name === "topics" && item !== null && state.error?.status !== 404 && topicTabs(item);
  patch(byId("main"), [heading(), tabs, content()].flat());
  if (state.error?.status === 401)
    /** @type {HTMLElement | null} */ (byId("main").querySelector("[name=token]"))?.focus();
}

let shown = identity();
addEventListener("hashchange", () => {
  if (shown !== identity()) {
    [shown, state.view, state.error] = [identity(), null, null];
    /** @type {HTMLDialogElement} */ (byId("dialog")).close();
    render();
    if (!byId("main").contains(document.activeElement)) byId("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  refresh();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const section = SECTIONS[Number(event.key) - 1];
  const search = document.querySelector("input[type=search]");
  if (section) location.hash = link([section.name]);
  else if (event.key === "/" && search instanceof HTMLElement) search.focus();
  else return;
  event.preventDefault();
});

byId("skip").onclick = () => byId("main").focus();
setTheme(localStorage.getItem(THEME_KEY) ?? "auto");
start(render, () => locate().load());
