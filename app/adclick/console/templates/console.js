// Sends a dropped or chosen file as the body of a request, so that it streams to disk.
function takeFiles(zone) {
  const input = zone.querySelector("input");
  const bar = zone.querySelector("progress");
  const alert = zone.querySelector("[role=alert]");

  function refuse(message) {
    alert.textContent = message;
    alert.hidden = false;
    bar.hidden = true;
    input.value = "";
  }

  function send(file) {
    if (!file || !bar.hidden) return;
    if (file.size > Number(zone.dataset.limit)) return refuse(zone.dataset.tooLarge);
    alert.hidden = true;
    bar.hidden = false;
    const request = new XMLHttpRequest(); // fetch reports no progress of an upload
    const address = new URL(zone.dataset.upload, location);
    address.searchParams.set("name", file.name);
    // The version that the menu shows does the scoring, even where "Switch" was not pressed.
    const menu = document.querySelector(".chooser select");
    if (menu) address.searchParams.set("version", menu.value);
    request.open("POST", address);
    request.responseType = "json";
    request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    request.onloadend = () => {
      const answer = request.response ?? {};
      if (answer.next) return location.assign(answer.next);
      if (request.status === 413) return refuse(answer.problem ?? "The proxy refuses a file of this size.");
      refuse(answer.problem ?? "The file did not arrive. Reload this page, and try again.");
    };
    request.send(file);
  }

  input.addEventListener("change", () => send(input.files[0]));
  // The whole page takes the drop, or a near miss would open the file in place of the console.
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  document.addEventListener("dragleave", () => zone.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    send(event.dataTransfer.files[0]);
  });
}

// Shows a job's progress. Once the job has ended, the same address shows what came of it.
async function follow(panel) {
  const status = panel.querySelector("[role=status]");
  const bar = panel.querySelector("progress");
  try {
    const answer = await fetch(panel.dataset.progress);
    const job = answer.ok && (await answer.json());
    if (!job) return location.reload();
    if (status.textContent !== job.step) status.textContent = job.step;
    if (job.share === null) bar.removeAttribute("value");
    else bar.value = job.share;
  } catch {
    status.textContent = "The console does not answer. Check that it is still running.";
  }
  setTimeout(follow, 400, panel);
}

// Tells of work that ended while the person was on another page, or ends while they are on this one.
async function showNews(place, shown = "") {
  const answer = await fetch(place.dataset.news).catch(() => null);
  if (!answer?.ok) return;
  const news = await answer.json();
  if (news.html !== shown) place.innerHTML = news.html;
  for (const notice of place.querySelectorAll("[data-ended]")) {
    document.querySelector(`[data-work="${notice.dataset.ended}"]`)?.remove();
  }
  if (news.more_to_come) setTimeout(showNews, 1000, place, news.html);
}

// Some choices bear on all the others, so the file is read again. The focus then returns.
function rereadOnChange(select) {
  function reread() {
    sessionStorage.setItem("focus", select.id);
    select.form.submit();
  }

  // Each arrow key changes a closed menu, so a choice by keyboard waits for Enter or this button.
  const apply = document.createElement("button");
  apply.type = "button";
  apply.textContent = "Apply";
  apply.addEventListener("click", reread);
  let usesKeys = false;
  select.addEventListener("pointerdown", () => (usesKeys = false));
  select.addEventListener("keydown", (event) => {
    usesKeys = true;
    if (event.key !== "Enter" || !apply.isConnected) return;
    event.preventDefault();
    reread();
  });
  select.addEventListener("change", () => (usesKeys ? select.after(apply) : reread()));
  if (sessionStorage.getItem("focus") === select.id) {
    sessionStorage.removeItem("focus");
    select.closest("details")?.setAttribute("open", "");
    select.focus({ preventScroll: Boolean(document.querySelector("[role=alert]")) });
  }
}

// Tells the console of each choice at once, so that it outlasts a reload or a visit to another page.
function keepDraft(form) {
  form.addEventListener("change", (event) => {
    if (event.target.matches("[data-rereads]")) return;
    const body = new URLSearchParams(new FormData(form));
    fetch(form.dataset.draft, { method: "POST", body, keepalive: true });
  });
}

// The report's slider tells its cut. The link only leads to a page that shows what that would do.
function followSlider(link) {
  window.addEventListener("message", (event) => {
    const threshold = event.data?.threshold;
    if (event.source !== document.querySelector("iframe").contentWindow) return;
    if (!Number.isFinite(threshold)) return;
    link.href = `${link.dataset.cut}&threshold=${threshold}`;
  });
}

document.querySelectorAll("[data-cut]").forEach(followSlider);
document.querySelectorAll("[data-draft]").forEach(keepDraft);
document.querySelectorAll("[data-upload]").forEach(takeFiles);
document.querySelectorAll("[data-news]").forEach((place) => showNews(place));
document.querySelectorAll("[data-progress]").forEach(follow);
document.querySelectorAll("[data-rereads]").forEach(rereadOnChange);
