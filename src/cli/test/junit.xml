<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="currier" tests="{{ tests }}" failures="{{ failures }}">
{%- for suite in suites %}
  <testsuite name="{{ suite.file }}" tests="{{ suite.cases | length }}" failures="{{ suite.failures }}" errors="0">
  {%- for case in suite.cases %}
    <testcase name="{{ case.name }}" classname="{{ suite.file }}" file="{{ suite.file }}" line="{{ case.line }}" time="{{ case.seconds }}">
    {%- if not case.passed %}
      <failure message="{{ case.gist }}">{{ case.failures }}</failure>
    {%- endif %}
      <system-out>{{ case.said }}</system-out>
    </testcase>
  {%- endfor %}
  </testsuite>
{%- endfor %}
</testsuites>

