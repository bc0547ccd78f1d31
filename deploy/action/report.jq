# Turns the output of check into one part of a job's report. All text stays on its line, and is escaped for its place.

def oneLine: gsub("[\\p{Cc}\\p{Cf}\\p{Zl}\\p{Zp}]+"; " ");
def data: oneLine | gsub("%"; "%25");
def property: data | gsub(":"; "%3A") | gsub(","; "%2C");
# Markdown is not read within a block of HTML, and nothing is linked within code.
def code: "<code>\(oneLine | @html)</code>";

def described: .message + if .objects then " (\(.objects) affected: \(.examples // [] | .[:5] | join(", ")))" else "" end;
def place: (capture("^(?<file>.+?):(?<line>[0-9]+)(:|$)") | "file=\(.file | property),line=\(.line),") // "";
def level: if .verdict == "Fine" then "notice" elif $code == 0 then "warning" else "error" end;
def list($tag): if length > 0 then "<\($tag)>\(map("<li>\(code)</li>") | add)</\($tag)>" else "" end;

$results[0] as $result
| if $part == "outputs" then
    "verdict=\($result.verdict // "Error")"
  elif $result == null and $part == "annotations" then
    "::error \($errors | ltrimstr("error: ") | oneLine | place)title=The CRDs could not be checked::\($errors | data)"
  elif $result == null then
    "<h3>The CRDs could not be checked</h3>", "<p>\($errors | code)</p>"
  elif $part == "annotations" then
    $result.crds[] as $crd | $crd.findings[]?
    | "::\(level) \($crd.source | place)title=\("\($crd.name) is \($crd.verdict)" | property)::\(described | data)"
  else
    "<h3>CRDs: \($result.verdict)</h3>",
    "<table><tr><th>CRD</th><th>Verdict</th><th>Objects</th><th>Findings</th><th>Plan</th></tr>",
    ($result.crds[] | "<tr><td>\(.name | code)</td><td>\(.verdict)</td><td>\(.objects)</td>"
      + "<td>\([(.findings[]? | described), .remedies[]?] | list("ul"))</td>"
      + "<td>\(if .obstacles then "" else [.plan[]? | .changes + ([.loses[]? | ". Loses: " + .] | add // "")] | list("ol") end)</td></tr>"),
    "</table>",
    ($result.nextCommand // empty | "<p>To carry out the plan, run \(code)</p>")
  end
