// A single broker with a token: while it is empty, stopped, and behind an authorizer.

const { walk } = require("./browser.js");

walk(async ({ page, cue, follow, open, press, seeRows, seeText, shoot }) => {
  await open("groups");
  await seeText(".empty h3", ["No groups yet"]);
  for (const place of ["groups?id=nobody", "topics/nothing", "topics/nothing/records", "nowhere"]) {
    await open(place);
    await seeText(".empty", /^Not found There is no (group "nobody"|topic "nothing"|such page)/);
  }
  await open("topics?internal=true");
  await seeText(".empty h3", ["No topics yet"]);
  await shoot("empty");
  cue("create a topic");
  await follow("first");
  await follow("Records");
  await seeText(".empty", /^No records .* shardlog produce first/);

  await follow("Shards");
  await press("Move a partition…");
  await page.getByRole("textbox", { name: "Topic" }).fill("first");
  await press("Move");
  await seeText("dialog .banner", ["Changes need the broker's http.token."]);
  await page.getByLabel("Token").fill("s3cret");
  await page.keyboard.press("Enter");
  await seeText(".toast", /^first-0 is now on shard \d/);
  await press("Forget the token");

  await open("topics");
  await seeRows(null, /^first /);
  cue("stop");
  await seeText(".banner", /^The broker does not answer.* This is what it last showed/);
  await shoot("unreachable");

  cue("start with an authorizer");
  await seeText(".empty h3", ["This needs the token"]);
  await seeRows(null, []);
  await page.keyboard.type("wrong\n");
  await seeText(".banner", ["The broker refused that token."]);
  await shoot("locked");
  await page.getByLabel("Token").fill("s3cret");
  await press("Unlock");
  await seeRows(null, /^first \| Healthy .* \| 0 B$/);
  await seeText(".banner", []);
  await page.setViewportSize({ width: 400, height: 800 });
  await follow("Overview");
  await seeRows("Brokers", /^1 /);
  await shoot("narrow");
});
