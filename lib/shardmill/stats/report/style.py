"""The page's style sheet."""

from shardmill.stats.report.markup import Html

STYLE = Html("""
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2230; --soft: #667085;
  --line: #e3e6ec; --quiet: #edf0f4; --main: #3f6fd8; --warn: #e0532f }
@media (prefers-color-scheme: dark) { :root { --page: #11141a; --card: #1a1f28; --ink: #e6e9ef;
  --soft: #98a2b3; --line: #2b323f; --quiet: #262d39; --main: #6b93ee; --warn: #f47b58 } }
* { box-sizing: border-box; min-width: 0 }
body { max-width: 1240px; margin: 0 auto; padding: 28px 24px 48px; background: var(--page);
  color: var(--ink); font: 14px/1.4 Inter, system-ui, sans-serif }
small, dt, em, .axis, .legend, .none { color: var(--soft); font-size: 12px; font-weight: 400 }
h1, h2, h3 { display: flex; flex-wrap: wrap; align-items: baseline; gap: 0 12px; font-weight: 600 }
h1 { margin: 0 0 16px; font-size: 26px; overflow-wrap: anywhere }
h1 small { font-size: 14px }
h2 { margin: 24px 0 10px; font-size: 17px }
h3 { margin: 0 0 10px; font-size: 14px; justify-content: space-between }
bdi { overflow: hidden; text-overflow: ellipsis; white-space: pre }
i { display: block }
section, article, .tiles > div { padding: 14px 16px; background: var(--card);
  border: 1px solid var(--line); border-radius: 10px }
.tiles, .panels, .cards { display: grid; gap: 12px; margin-bottom: 12px }
.tiles { grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)) }
.tiles b { display: block; font-size: 22px; font-weight: 600 }
.panels { grid-template-columns: repeat(auto-fit, minmax(300px, 1fr)) }
.cards { grid-template-columns: repeat(auto-fill, minmax(280px, 1fr)) }
.c0 { background: var(--main) } .c1 { background: #35b5a4 }
.c2 { background: #e9b13c } .c3 { background: #a072d6 }
.rejects { --main: var(--warn) }
.legend i { display: inline-block; width: 8px; height: 8px; margin: 0 4px 0 10px;
  border-radius: 2px }
.columns { display: flex; justify-content: center; height: 90px;
  border-bottom: 1px solid var(--line) }
.columns div { flex: 1; max-width: 64px; display: flex; flex-direction: column-reverse;
  align-items: center }
.columns div:hover { background: var(--quiet) }
.columns i { width: 84%; min-height: 1px }
.panels .columns { border-top: 1px dashed var(--line) }
.lengths { margin-top: 8px } .lengths .columns { height: 32px }
.axis { display: flex; justify-content: space-between; margin-top: 3px; font-size: 11px }
.ranking { display: grid; grid-template-columns: fit-content(45%) 1fr auto; gap: 1px 8px;
  align-items: center; align-content: start; height: 109px; font-size: 12px }
.ranking i { height: 9px; min-width: 1px; border-radius: 2px }
.ranking small { text-align: right }
.none { margin: 0; padding: 46px 0; text-align: center }
dl { display: grid; grid-template-columns: 1fr 1fr; gap: 1px 14px; margin: 8px 0 0;
  padding-top: 8px; border-top: 1px solid var(--line); font-size: 12px }
dl div { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 0 6px }
dl.wide div:nth-child(n + 3) { grid-column: span 2 }
dd { margin: 0 0 0 auto }
.heatmap { display: grid; grid-template-columns: fit-content(35%) 1fr auto; gap: 3px 12px;
  align-items: center }
.heatmap > span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }
.logic { display: grid; grid-template-columns: auto 1fr; gap: 3px 16px; max-height: 240px;
  overflow: auto; overflow-wrap: anywhere }
.cells { display: flex }
.cells i { flex: 1; height: 17px; background: var(--quiet); clip-path: inset(0 3% round 3px) }
.cells .moved { background: var(--warn) } .cells .blank { background: none }
""")
