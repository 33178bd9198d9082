<?xml version="1.0" encoding="UTF-8"?>
<ruleset name="msgctl">
    <description>PSR-12, with Symfony's way of joining strings and with lines of up to 140 columns.</description>
    <file>src</file>
    <file>loader</file>
    <file>tests</file>
    <arg name="extensions" value="php"/>

    <rule ref="PSR12"/>
    <rule ref="PSR12.Operators.OperatorSpacing">
        <severity>0</severity>
    </rule>
    <rule ref="Squiz.Strings.ConcatenationSpacing">
        <properties>
            <property name="ignoreNewlines" value="true"/>
        </properties>
    </rule>
    <rule ref="Generic.Files.LineLength">
        <properties>
            <property name="lineLimit" value="140"/>
            <property name="absoluteLineLimit" value="140"/>
        </properties>
    </rule>
    <rule ref="Generic.PHP.RequireStrictTypes"/>
    <rule ref="Generic.CodeAnalysis.AssignmentInCondition"/>
</ruleset>
