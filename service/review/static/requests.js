// Requests to the service. Every failure becomes an error whose message a reviewer can act on.

function leave(url) {
  document.querySelector("main")?.replaceChildren();
  location.assign(url);
}

async function reasonFor(reply) {
  if (reply.status >= 500) return "The service has a fault. Try again, or tell its admin.";
  const detail = await reply.json().then((body) => body.detail, () => "");
  return reply.status !== 422 && detail ? detail : "The service refused this. Reload the page.";
}

export async function request(url, options) {
  const reply = await fetch(url, options).catch(() => {
    throw new Error("The service cannot be reached. Try again in a moment.");
  });
  if (reply.status === 401 || new URL(reply.url).pathname === "/login") {
    leave(`/login?${new URLSearchParams({ then: location.pathname + location.search })}`);
    throw Object.assign(new Error("Your login has ended."), { status: 401 });
  }
  if (!reply.ok) throw Object.assign(new Error(await reasonFor(reply)), { status: reply.status });
  return reply;
}

export function post(url, body = {}) {
  const token = document.querySelector("meta[name=csrf]").content;
  return request(url, { method: "POST", headers: { "Content-Type": "application/json", "X-CSRF-Token": token }, body: JSON.stringify(body) });
}

// The scans leave the screen at once, whatever else is under way and whatever the service says.
export async function logOut() {
  const main = document.querySelector("main");
  document.body.classList.add("leaving");
  main.replaceChildren();
  sessionStorage.clear();
  try {
    await post("/logout");
    location.assign("/login");
  } catch (error) {
    document.querySelector("#notice").textContent = `You are not logged out yet. ${error.message}`;
  }
}
